//! Reads `/proc`. Names and paths there are any bytes, and a process may vanish at any point.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use rustix::time::{ClockId, clock_gettime};

use super::space::MAX_MAPPINGS;
use crate::kernel::side_band::{Inode, Map};
use crate::proc_status::ProcStatus;

/// A process as it is now.
pub struct Process {
    pub parent: u32,
    pub start_stack: u64,
    pub exe: PathBuf,
    pub maps: Vec<Map>,
}

struct Stat {
    is_zombie: bool,
    is_dying: bool,
    parent: u32,
    threads: u64,
    /// In clock ticks since boot.
    started: u64,
    start_stack: u64,
}

pub fn processes() -> Result<Vec<u32>> {
    numbered("/proc").context("cannot list /proc")
}

fn numbered(folder: &str) -> std::io::Result<Vec<u32>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect())
}

pub fn parent(pid: u32) -> Option<u32> {
    Some(stat(pid)?.parent)
}

pub fn start_stack(tid: u32) -> Option<u64> {
    Some(stat(tid)?.start_stack)
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    Some(ProcStatus::read(tid)?.numbers("Tgid").next()? as u32)
}

/// The id of a thread's process in its own PID namespace, and the user that its files belong to.
pub fn inner_pid_and_uid(tid: u32) -> Option<(u32, u32)> {
    let status = ProcStatus::read(tid)?;
    let last = |key| Some(status.numbers(key).last()? as u32);
    Some((last("NStgid").or_else(|| last("Tgid"))?, last("Uid")?))
}

/// At most so many bytes of its `cmdline` or its `environ`, with a NUL after each word. It reads the
/// process's memory, and so may block.
pub fn words(tid: u32, name: &str, most: u64) -> String {
    let mut bytes = Vec::new();
    if let Ok(file) = fs::File::open(format!("/proc/{tid}/{name}")) {
        let _ = std::io::Read::read_to_end(&mut std::io::Read::take(file, most), &mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The kernel's name for a process.
pub fn comm(pid: u32) -> Option<String> {
    let comm = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(comm.strip_suffix(b"\n")?).into())
}

/// The path of the file that it runs, also if that has been deleted.
pub fn program_path(tid: u32) -> Option<String> {
    let path = fs::read_link(format!("/proc/{tid}/exe")).ok()?;
    Some(path.to_string_lossy().trim_end_matches(" (deleted)").into())
}

/// The last name of that path.
pub fn program(tid: u32) -> Option<String> {
    Some(program_path(tid)?.rsplit('/').next()?.to_owned())
}

/// In clock ticks since boot. It tells a process from a later one with its id.
pub fn start_ticks(pid: u32) -> Option<u64> {
    Some(stat(pid)?.started)
}

/// The time since its fork, up to a clock tick too long.
pub fn age(pid: u32) -> Option<Duration> {
    let started = start_ticks(pid)? * 1000 / rustix::param::clock_ticks_per_second();
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    Some(uptime.saturating_sub(Duration::from_millis(started)))
}

/// Whether any of the process's threads is left.
pub fn is_running(pid: u32) -> bool {
    // Most that are asked about are gone, which this tells more cheaply.
    let is_gone = Pid::from_raw(pid as i32).map(test_kill_process) == Some(Err(Errno::SRCH));
    !is_gone && stat(pid).is_some_and(|stat| !stat.is_zombie || stat.threads > 1)
}

/// A thread through which the process's memory can be seen: once the main thread has ended, its
/// own folder shows nothing.
pub fn live_thread(pid: u32) -> Option<u32> {
    if !stat(pid)?.is_zombie {
        return Some(pid);
    }
    threads(pid).into_iter().find(|&tid| tid != pid)
}

/// Whether a thread will run no more of its program, as when another has called `exit`.
pub fn is_dying(tid: u32) -> bool {
    stat(tid).is_none_or(|stat| stat.is_dying)
}

/// The oldest come first.
pub fn threads(pid: u32) -> Vec<u32> {
    numbered(&format!("/proc/{pid}/task")).unwrap_or_default()
}

/// `None` for a kernel thread, and for a process that is gone or in the middle of an exec.
pub fn read(pid: u32, tid: u32) -> Option<Process> {
    let live = |tid| {
        stat(tid)
            .filter(|stat| stat.start_stack != 0)
            .map(|stat| (tid, stat))
    };
    let (tid, before) = live(tid).or_else(|| live(live_thread(pid)?))?;
    let process = Process {
        parent: before.parent,
        start_stack: before.start_stack,
        exe: fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default(),
        maps: maps(pid, tid),
    };
    (!process.maps.is_empty() && stat(tid)?.start_stack == before.start_stack).then_some(process)
}

/// The executable mappings. Of too many, those of files come first. Room is left for new ones, or
/// each would have the process read again.
pub fn maps(pid: u32, tid: u32) -> Vec<Map> {
    most_useful(map_lines(tid).filter_map(|line| parse_map(pid, tid, &line)))
}

/// The mappings of files, executable or not, by address.
pub fn file_maps(pid: u32, tid: u32) -> impl Iterator<Item = Map> {
    let maps = map_lines(tid).filter_map(move |line| parse_line(pid, tid, &line, ""));
    maps.filter(|map| map.inode.number != 0)
}

/// Whether all of these addresses are anonymous, executable and not writable. It says no rather than
/// read a great many mappings.
pub fn is_read_only_code(tid: u32, addresses: &std::ops::Range<u64>) -> std::io::Result<bool> {
    const MAX_LINES: usize = 16_384;
    let lines = BufReader::new(fs::File::open(format!("/proc/{tid}/maps"))?).split(b'\n');
    let mut reached = addresses.start;
    for line in lines.take(MAX_LINES) {
        let Some(map) = parse_map(tid, tid, &line?).filter(|map| map.end > reached) else {
            continue;
        };
        if map.start > reached || map.is_writable || map.inode.number != 0 {
            break;
        }
        reached = map.end;
        if reached >= addresses.end {
            return Ok(true);
        }
    }
    Ok(false)
}

fn map_lines(tid: u32) -> impl Iterator<Item = Vec<u8>> {
    let file = fs::File::open(format!("/proc/{tid}/maps")).into_iter();
    file.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok))
}

fn most_useful(maps: impl Iterator<Item = Map>) -> Vec<Map> {
    const MOST: usize = MAX_MAPPINGS * 3 / 4;
    let mut kinds = [Vec::new(), Vec::new()];
    for map in maps {
        let kind = &mut kinds[usize::from(map.path.as_os_str().is_empty())];
        if kind.len() < MOST {
            kind.push(map);
        }
    }
    let mut maps: Vec<_> = kinds.into_iter().flatten().take(MOST).collect();
    maps.sort_by_key(|map| map.start);
    maps
}

pub fn parse_map(pid: u32, tid: u32, line: &[u8]) -> Option<Map> {
    parse_line(pid, tid, line, "x")
}

fn parse_line(pid: u32, tid: u32, line: &[u8], least_access: &str) -> Option<Map> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || std::str::from_utf8(fields.next()?).ok();
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let access = field().filter(|access| access.contains(least_access))?;
    let (offset, (major, minor), number) = (field()?, field()?.split_once(':')?, field()?);
    Some(Map {
        pid,
        tid,
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(offset)?,
        is_writable: access.contains('w'),
        inode: Inode {
            device: (hex(major)? as u32, hex(minor)? as u32),
            number: number.parse().ok()?,
            generation: 0,
        },
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

fn stat(tid: u32) -> Option<Stat> {
    parse_stat(&fs::read(format!("/proc/{tid}/stat")).ok()?)
}

fn parse_stat(text: &[u8]) -> Option<Stat> {
    const EXITING_OR_SIGNALED: u64 = 0x4 | 0x400;
    const KILL_IS_PENDING: u64 = 1 << (libc::SIGKILL - 1);
    // The name, field 2, may itself hold spaces and parentheses.
    let after_name = text.rsplit(|&byte| byte == b')').next()?;
    let fields: Vec<_> = std::str::from_utf8(after_name)
        .ok()?
        .split_whitespace()
        .collect();
    let field = |number: usize| fields.get(number - 3);
    let has_any = |number, bits: u64| field(number)?.parse().ok().map(|it: u64| it & bits != 0);
    Some(Stat {
        is_zombie: matches!(*field(3)?, "Z" | "X"),
        is_dying: has_any(9, EXITING_OR_SIGNALED)? || has_any(31, KILL_IS_PENDING) == Some(true),
        parent: field(4)?.parse().ok()?,
        threads: field(20)?.parse().ok()?,
        started: field(22)?.parse().ok()?,
        start_stack: field(28)?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_process_maps_its_own_code() {
        let pid = std::process::id();
        let process = read(pid, pid).unwrap();
        let here = this_process_maps_its_own_code as *const () as u64;
        let map = process
            .maps
            .iter()
            .find(|map| (map.start..map.end).contains(&here));
        assert_eq!(map.unwrap().path, process.exe);
        assert_eq!(process.parent, std::os::unix::process::parent_id());
    }

    #[test]
    fn generated_code_does_not_crowd_out_libraries() {
        let line = |page: usize, path| format!("{page:x}000-{page:x}fff r-xp 0 00:00 0 {path}");
        let lines = (1..20_000).map(|page| line(page, ""));
        let lines = lines.chain([line(20_000, "/libc.so")]);
        let maps = most_useful(lines.map(|line| parse_map(1, 1, line.as_bytes()).unwrap()));
        assert!(maps.len() < MAX_MAPPINGS);
        assert_eq!(maps.last().unwrap().path.as_os_str(), "/libc.so");
    }

    #[test]
    fn names_and_paths_may_hold_anything() {
        let stat = [
            b"7 (a) Z (\xff\n) S 3".as_slice(),
            &b" 1".repeat(23),
            b" 99 0",
        ]
        .concat();
        let stat = parse_stat(&stat).unwrap();
        assert_eq!(
            (stat.is_zombie, stat.parent, stat.start_stack),
            (false, 3, 99)
        );

        let map = parse_map(
            1,
            1,
            b"1000-3000 r-xp 00002000 fe:01 77     /a b/\xff (deleted)",
        )
        .unwrap();
        assert_eq!(map.path.as_os_str().as_bytes(), b"/a b/\xff (deleted)");
        assert_eq!(
            (map.end, map.offset, map.inode.device),
            (0x3000, 0x2000, (254, 1))
        );
        assert_eq!(parse_map(1, 1, b"1000-3000 rw-p 00000000 00:00 0"), None);
    }
}
