//! Finds a task's cgroup, and sends its path to the daemon.
//!
//! The path is read here because a cgroup may be gone, or outside the daemon's cgroup namespace,
//! by the time that its id is drained. As for stacks, the order is: send, mark as seen, count.

use core::ptr;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use profiler_common::counts::mix;
use profiler_common::records::{self, CGROUP_PATH_BYTES, CGROUP_RESEND_BITS, CgroupRecord};

use crate::kernel::read;
use crate::loops::{repeat, repeat_briefly};
use crate::maps::config;
use crate::ring;

/// Ids are unique only within a hierarchy.
const V1: u64 = 1 << 63;
const MAX_NAME_BYTES: usize = 256;
const MAX_LEVELS: u32 = 32;

/// A path, laid out as it is sent, and the state of the walk that reads it.
#[repr(C)]
pub struct Path {
    /// The address of the `struct cgroup` whose name is next.
    next: u64,
    length: u64,
    record: CgroupRecord,
    names: [u8; CGROUP_PATH_BYTES + MAX_NAME_BYTES],
}

impl Path {
    /// Sets the id of a task's cgroup. Fails if the daemon lacks its path and the ring
    /// is full.
    #[inline(never)]
    pub fn send(&mut self, task: u64, time: u64, id: &mut u64) -> bool {
        let cgroup;
        (cgroup, *id) = of(task);
        // A mark that changes with time lets the daemon forget a path without telling us.
        let mark = mix(mix(!config!(seed), *id), time >> CGROUP_RESEND_BITS) | 1;
        ring::send_once(mark, || {
            self.read(*id, cgroup);
            let length = (self.length as usize).min(CGROUP_PATH_BYTES + MAX_NAME_BYTES);
            let record = ptr::from_mut(self).wrapping_byte_add(core::mem::offset_of!(Self, record));
            (record.cast(), (size_of::<CgroupRecord>() + length) as u64)
        })
    }

    #[inline(always)]
    fn read(&mut self, id: u64, cgroup: u64) {
        self.record = CgroupRecord {
            kind: records::CGROUP,
            is_whole: 0,
            id,
        };
        (self.next, self.length) = (cgroup, 0);
        repeat(MAX_LEVELS, self, |path, _| path.read_name());
    }

    /// Returns whether to go on.
    #[inline(always)]
    fn read_name(&mut self) -> bool {
        let (above, at) = (parent(self.next), self.length as usize);
        if above == 0 {
            self.record.is_whole = 1;
            return false;
        }
        if at >= CGROUP_PATH_BYTES {
            return false;
        }
        let name: u64 = read(node(self.next), config!(offsets.kernfs_node_name));
        let to = self.names.as_mut_ptr().wrapping_add(at).cast();
        // SAFETY: the helper checks the source, and there is room for one more name.
        let size = unsafe { bpf_probe_read_kernel_str(to, MAX_NAME_BYTES as u32, name as _) };
        self.length += size.max(0) as u64;
        self.next = above;
        size > 0
    }
}

/// The address of a task's cgroup, and its id.
#[inline(always)]
pub fn of(task: u64) -> (u64, u64) {
    let set: u64 = read(task, config!(offsets.task_cgroups));
    let (cgroup, hierarchy) = match in_v1(set) {
        0 => (read(set, config!(offsets.css_set_dfl_cgrp)), 0),
        cgroup => (cgroup, V1),
    };
    let id: u64 = read(node(cgroup), config!(offsets.kernfs_node_id));
    (cgroup, hierarchy | id)
}

/// Whether a task's cgroup v2 is the one with this id, or lies below it. The kernel's helper for
/// this knows only the current task. The baseline object looks no further up than 128 levels.
#[inline(never)]
pub fn is_within(task: u64, id: u64) -> bool {
    const DEEPEST: u32 = 1024;
    let set = read(task, config!(offsets.task_cgroups));
    let mut cgroup: u64 = read(set, config!(offsets.css_set_dfl_cgrp));
    repeat_briefly(DEEPEST, |_| {
        if read::<u64>(node(cgroup), config!(offsets.kernfs_node_id)) == id {
            return false;
        }
        cgroup = parent(cgroup);
        cgroup != 0
    });
    read::<u64>(node(cgroup), config!(offsets.kernfs_node_id)) == id
}

/// The task's cgroup in the v1 hierarchy of the pids controller, or 0 if that says nothing.
/// systemd and every container runtime use it, while on such hosts some leave v2 alone.
#[inline(always)]
fn in_v1(set: u64) -> u64 {
    if config!(cgroup_v1) == 0 {
        return 0;
    }
    let state: u64 = read(set, config!(offsets.css_set_pids));
    let cgroup = read(state, config!(offsets.css_cgroup));
    if parent(cgroup) == 0 { 0 } else { cgroup }
}

/// A cgroup starts with its own state, so the parent of that state is the parent cgroup.
#[inline(always)]
fn parent(cgroup: u64) -> u64 {
    read(cgroup, config!(offsets.cgroup_parent))
}

#[inline(always)]
fn node(cgroup: u64) -> u64 {
    read(cgroup, config!(offsets.cgroup_kn))
}
