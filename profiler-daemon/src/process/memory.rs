//! Reads a process's code from its memory, for when no file is known to hold it.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use object::{NativeEndian, U16, U32, U64, elf, pod};
use rustix::fs::MemfdFlags;

use super::procfs;
use crate::stall;

const PAGE: usize = 4096;
/// Where the code starts in a [`copy_of_code`].
pub const CODE_OFFSET: u32 = PAGE as u32;

/// What a read of a process's memory counts against if it hangs. One user's processes share a limit,
/// so that theirs cannot use up everyone's. Each purpose has its own, since they read other pages.
pub fn stall_key(purpose: &'static str, pid: u32) -> stall::Device {
    let uid = procfs::inner_pid_and_uid(pid).map(|(_, uid)| uid);
    stall::lookup_key((purpose, uid), pid)
}

fn read(pid: u32, address: u64, length: usize) -> Option<Vec<u8>> {
    // The pages may have to come from a server.
    stall::guard(stall_key("code", pid), move || {
        let memory = File::open(format!("/proc/{}/mem", procfs::live_thread(pid)?)).ok()?;
        let mut bytes = vec![0; length];
        memory.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    })?
}

/// Empty if the code is out of reach for good: its process has ended, runs another program or may
/// not be read, or has something else at these addresses. `None` if a later attempt may succeed.
pub fn read_code(pid: u32, start_stack: u64, addresses: Range<u64>) -> Option<Vec<u8>> {
    let read = move || {
        let tid = procfs::live_thread(pid).ok_or(io::ErrorKind::NotFound)?;
        // It stays with the program that runs as it is opened, so the checks come after.
        let memory = File::open(format!("/proc/{tid}/mem"))?;
        let is_same = procfs::start_stack(tid).ok_or(io::ErrorKind::NotFound)? == start_stack;
        if !is_same || !procfs::is_read_only_code(tid, &addresses)? {
            return Ok(Vec::new());
        }
        let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
        memory.read_exact_at(&mut bytes, addresses.start)?;
        io::Result::Ok(bytes)
    };
    match stall::guard(stall_key("code", pid), read)? {
        Ok(bytes) => Some(bytes),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Some(Vec::new()),
        Err(_) => (!procfs::is_running(pid)).then(Vec::new),
    }
}

/// Whether the page at an address has what a file has at an offset. `None` if either is out of reach.
pub fn has_page_of(pid: u32, address: u64, file: &Arc<File>, offset: u64) -> Option<bool> {
    let (memory, file) = (read(pid, address, PAGE)?, Arc::clone(file));
    stall::guard(stall::device_of(&file), move || {
        let mut page = [0; PAGE];
        let length = file.read_at(&mut page, offset).ok()?;
        Some(page[..length] == memory[..length] && page != [0; PAGE])
    })?
}

/// Whether the file that a process maps at an address starts as this one does, with its headers and
/// its build id.
pub fn has_headers_of(pid: u32, address: u64, file: &Arc<File>) -> Option<bool> {
    let maps = procfs::file_maps(pid, procfs::live_thread(pid)?);
    let (mut first, mut inode) = (None, None);
    for map in maps.take_while(|map| map.start <= address) {
        inode = Some(map.inode).filter(|_| address < map.end);
        if map.offset == 0 {
            first = Some(map);
        }
    }
    let first = first.filter(|first| Some(first.inode) == inode)?;
    has_page_of(pid, first.start, file, 0)
}

/// A core file with one segment, for the inspector to derive rules from. The segment is blank if
/// `code` is empty.
pub fn copy_of_code(code: &[u8], addresses: &Range<u64>) -> Option<File> {
    let size = addresses.end - addresses.start;
    let machine = match cfg!(target_arch = "aarch64") {
        true => elf::EM_AARCH64,
        false => elf::EM_X86_64,
    };
    type Header = elf::FileHeader64<NativeEndian>;
    type Segment = elf::ProgramHeader64<NativeEndian>;
    let (short, half, word) = (
        |value| U16::new(NativeEndian, value),
        |value| U32::new(NativeEndian, value),
        |value| U64::new(NativeEndian, value),
    );
    let header = Header {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: short(elf::ET_CORE),
        e_machine: short(machine),
        e_version: half(elf::EV_CURRENT.into()),
        e_entry: word(0),
        e_phoff: word(size_of::<Header>() as u64),
        e_shoff: word(0),
        e_flags: half(0),
        e_ehsize: short(size_of::<Header>() as u16),
        e_phentsize: short(size_of::<Segment>() as u16),
        e_phnum: short(1),
        e_shentsize: short(0),
        e_shnum: short(0),
        e_shstrndx: short(0),
    };
    let segment = Segment {
        p_type: half(elf::PT_LOAD),
        p_flags: half(elf::PF_R | elf::PF_X),
        p_offset: word(CODE_OFFSET.into()),
        p_vaddr: word(addresses.start),
        p_paddr: word(0),
        p_filesz: word(size),
        p_memsz: word(size),
        p_align: word(PAGE as u64),
    };
    let mut file = File::from(rustix::fs::memfd_create("code", MemfdFlags::CLOEXEC).ok()?);
    let headers = [pod::bytes_of(&header), pod::bytes_of(&segment)].concat();
    file.write_all(&headers).ok()?;
    file.set_len(u64::from(CODE_OFFSET) + size).ok()?;
    file.write_all_at(code, CODE_OFFSET.into()).ok()?;
    Some(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_anonymous_code_of_the_sampled_program_is_read() {
        let pid = std::process::id();
        let stack = procfs::start_stack(pid).unwrap();
        let read = |pid, stack, start: u64| read_code(pid, stack, start..start + 4).unwrap();
        // The vDSO is read-only code without a file.
        let maps = procfs::maps(pid, pid);
        let vdso = maps.iter().find(|map| map.path.as_os_str() == "[vdso]");
        let code = vdso.unwrap().start;
        assert_eq!(read(pid, stack, code), elf::ELFMAG);
        assert!(read(pid, stack + 16, code).is_empty(), "another program");
        assert!(read(1 << 23, stack, code).is_empty(), "no process");
        let data = Box::new([1_u8; 4]);
        assert!(read(pid, stack, data.as_ptr() as u64).is_empty());
        assert!(read(pid, stack, read_code as *const () as u64).is_empty());
    }
}
