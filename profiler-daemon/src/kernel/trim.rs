//! Gives the daemon's own unused memory back to the system.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use rustix::mm;

/// Returns freed memory to the system, which glibc otherwise keeps after a burst.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Keeps glibc from raising its thresholds after a large block is freed. Each thread would then
/// keep up to 64 MiB that [`trim_heap`] cannot return.
pub fn keep_heap_trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls have no preconditions.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 10);
    }
}

/// Unmaps the pages of our program and of libc that the loader has not written to. They stay
/// in the page cache, and those that are still needed come back.
pub fn release_code() {
    // SAFETY: the callback has no use for the pointer.
    unsafe { libc::dl_iterate_phdr(Some(release_object), ptr::null_mut()) };
}

unsafe extern "C" fn release_object(
    object: *mut libc::dl_phdr_info,
    _size: usize,
    _data: *mut c_void,
) -> c_int {
    // The largest size of a page, since the inspector's sandbox hides the real one.
    const PAGE: u64 = 64 << 10;
    // SAFETY: the loader describes an object that stays loaded during the call.
    let (name, base, headers) = unsafe {
        let (table, count) = ((*object).dlpi_phdr, (*object).dlpi_phnum.into());
        (
            CStr::from_ptr((*object).dlpi_name).to_string_lossy(),
            (*object).dlpi_addr,
            std::slice::from_raw_parts(table, count),
        )
    };
    // Any other library, such as one that was preloaded, may have patched its code.
    if !name.is_empty() && !name.contains("/libc.so") {
        return 0;
    }
    let is_constant =
        |it: &&libc::Elf64_Phdr| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0;
    for segment in headers.iter().filter(is_constant) {
        let start = base.wrapping_add(segment.p_vaddr);
        let (start, end) = (
            start.next_multiple_of(PAGE),
            (start + segment.p_filesz) / PAGE * PAGE,
        );
        let length = end.saturating_sub(start) as usize;
        // SAFETY: the range maps a file and was never writable, so its content does not change.
        let _ = unsafe { mm::madvise(start as *mut _, length, mm::Advice::LinuxDontNeed) };
    }
    0
}
