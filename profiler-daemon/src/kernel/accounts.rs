//! Users and groups: those of a socket's peer, and the numbers behind names.

use std::ffi::{CString, c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

/// The supplementary groups that the peer had when it connected.
pub fn peer_groups(socket: BorrowedFd) -> io::Result<Vec<u32>> {
    let mut groups = vec![0_u32; 64];
    loop {
        let mut bytes = size_of_val(&groups[..]) as libc::socklen_t;
        // SAFETY: the kernel writes at most `bytes`, which is the size of the buffer.
        let failed = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                groups.as_mut_ptr().cast(),
                &raw mut bytes,
            )
        };
        let error = io::Error::last_os_error();
        // Also where the buffer was too small, it has said how many there are.
        groups.resize(bytes as usize / size_of::<u32>(), 0);
        match failed {
            0 => return Ok(groups),
            _ if error.raw_os_error() == Some(libc::ERANGE) => {}
            _ => return Err(error),
        }
    }
}

pub fn user_id(name: &str) -> Option<u32> {
    look_up(name, libc::getpwnam_r, |user| user.pw_uid)
}

pub fn group_id(name: &str) -> Option<u32> {
    look_up(name, libc::getgrnam_r, |group| group.gr_gid)
}

type ByName<T> =
    unsafe extern "C" fn(*const c_char, *mut T, *mut c_char, usize, *mut *mut T) -> c_int;

fn look_up<T>(name: &str, by_name: ByName<T>, id: fn(&T) -> u32) -> Option<u32> {
    let name = CString::new(name).ok()?;
    // A group's entry lists all of its members.
    let mut texts: Vec<c_char> = vec![0; 4 << 20];
    let (mut entry, mut found) = (MaybeUninit::uninit(), std::ptr::null_mut());
    // SAFETY: every buffer has the size that is stated and outlives the call, after which `found`
    // is null or points to the filled entry.
    unsafe {
        let (buffer, size) = (texts.as_mut_ptr(), texts.len());
        by_name(
            name.as_ptr(),
            entry.as_mut_ptr(),
            buffer,
            size,
            &raw mut found,
        );
        found.as_ref().map(id)
    }
}
