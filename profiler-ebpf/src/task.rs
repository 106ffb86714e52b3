//! Who is running, and whether they are in scope. Nothing of a task but its id is read before
//! that is settled.

use aya_ebpf::helpers::generated::bpf_get_current_task;
use profiler_common::config::{
    ANY_OWNER, HOST_PID_NAMESPACE, MARKED, MARKED_AS_PARENT, MARKED_FROM_EXEC,
};
use profiler_common::counts;

use crate::cgroup;
use crate::kernel::{read, read_into};
use crate::loops::repeat_briefly;
use crate::maps::{SCOPE, config};

/// The kernel's own limit.
const MAX_NAMESPACE_LEVELS: u32 = 32;

/// The address of a `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    fn leader(self) -> Self {
        Self(read(self.0, config!(offsets.task_group_leader)))
    }

    #[inline(always)]
    pub fn is_main_thread(self) -> bool {
        self.leader().0 == self.0
    }

    /// Whether it is in the daemon's PID namespace.
    #[inline(always)]
    pub fn is_visible(self) -> bool {
        self.id() != 0
    }

    /// The thread's id in the host's PID namespace, which is 0 for an idle CPU.
    #[inline(always)]
    pub fn host_id(self) -> u32 {
        read(self.0, config!(offsets.task_pid))
    }

    /// The thread's id in the daemon's PID namespace, or 0 if it has none there.
    /// The kernel's helper for this fails on tasks in nested namespaces.
    #[inline(never)]
    fn id(self) -> u32 {
        let ours = config!(pid_namespace);
        if ours == HOST_PID_NAMESPACE {
            return self.host_id();
        }
        let pid: u64 = read(self.0, config!(offsets.task_thread_pid));
        let deepest: u32 = read(pid, config!(offsets.pid_level));
        let mut id = 0;
        repeat_briefly(deepest.min(MAX_NAMESPACE_LEVELS), |above| {
            let upid = config!(offsets.pid_numbers) + (above + 1) * config!(offsets.upid_size);
            let namespace: u64 = read(pid, upid + config!(offsets.upid_ns));
            let is_ours = read::<u32>(namespace, config!(offsets.pid_namespace_inum)) == ours;
            if is_ours {
                id = read(pid, upid);
            }
            !is_ours
        });
        id
    }

    /// For the main thread of process `pid`.
    #[inline(always)]
    fn is_target(self, pid: u32) -> bool {
        const PF_FORKNOEXEC: u32 = 0x40;
        match mark_of(pid) {
            MARKED_FROM_EXEC => self.flags() & PF_FORKNOEXEC == 0,
            mark => mark == MARKED,
        }
    }

    #[inline(always)]
    fn flags(self) -> u32 {
        read(self.0, config!(offsets.task_flags))
    }

    /// Describes the task, unless it is out of scope.
    #[inline(never)]
    pub fn identify(self, who: &mut counts::Task) -> bool {
        let leader = self.leader();
        let pid = leader.id();
        // In the host's namespace, only the idle tasks have no id.
        if (pid == 0 && config!(pid_namespace) != HOST_PID_NAMESPACE)
            || (config!(only_marked) != 0 && !leader.is_target(pid))
            || (config!(only_cgroup) != 0 && !cgroup::is_within(self.0, config!(only_cgroup)))
        {
            return false;
        }
        let credentials = read(self.0, config!(offsets.task_real_cred));
        who.uid = read(credentials, config!(offsets.cred_uid));
        who.is_private = (who.uid != 0 && self.is_private(credentials, who.uid)).into();
        let owner = config!(only_owner);
        let group = || read::<u32>(credentials, config!(offsets.cred_gid));
        if owner != ANY_OWNER
            && (who.uid != owner || who.is_private != 0 || group() != config!(only_group))
        {
            return false;
        }
        who.process.pid = pid;
        who.process.start_time = read(leader.0, config!(offsets.task_start_time));
        who.process.exec_count = read::<u64>(self.0, config!(offsets.task_self_exec_id)) as u32;
        who.tid = if leader.0 == self.0 { pid } else { self.id() };
        read_into(&mut who.comm, leader.0, config!(offsets.task_comm));
        read_into(&mut who.thread, self.0, config!(offsets.task_comm));
        if pid == 0 {
            // The idle tasks become one process. Their own names keep the counts of CPUs apart.
            who.comm["swapper".len()..].fill(0);
        }
        true
    }

    /// Follows the kernel's rule for who may trace a task. In exec, the name and the memory are
    /// those of the new program before the credentials are.
    #[inline(never)]
    fn is_private(self, credentials: u64, uid: u32) -> bool {
        const BY_ITS_USER: u8 = 1;
        let id = |offset| read::<u32>(credentials, offset);
        let holder = read(self.0, config!(offsets.task_dumpable_holder));
        // Whoever made a user namespace may trace all that is in it, as in a rootless container.
        let namespace = read(credentials, config!(offsets.cred_user_ns));
        let has_more_rights = read::<u64>(credentials, config!(offsets.cred_cap_permitted)) != 0
            && read::<u32>(namespace, config!(offsets.user_ns_owner)) != uid;
        has_more_rights
            || read::<u8>(holder, config!(offsets.dumpable)) & 3 != BY_ITS_USER
            || id(config!(offsets.cred_euid)) != uid
            || id(config!(offsets.cred_suid)) != uid
            || id(config!(offsets.cred_egid)) != id(config!(offsets.cred_gid))
            || id(config!(offsets.cred_sgid)) != id(config!(offsets.cred_gid))
            || self.is_in_exec()
    }

    /// The scheduler's state of it: 0 if it can run.
    #[inline(always)]
    pub fn state(self) -> u32 {
        read(self.0, config!(offsets.task_state))
    }

    /// How often it has left a CPU, unless it is on one.
    #[inline(always)]
    pub fn context_switches(self) -> Option<u64> {
        let on_cpu = config!(offsets.task_on_cpu);
        if on_cpu != 0 && read::<u8>(self.0, on_cpu) != 0 {
            return None;
        }
        let count = |offset| read::<u64>(self.0, offset);
        Some(count(config!(offsets.task_nvcsw)) + count(config!(offsets.task_nivcsw)))
    }

    /// Whether the task's user registers and memory belong together. In exec, the memory is
    /// replaced before the registers are; in exit, it is taken away.
    #[inline(always)]
    pub fn has_user_context(self) -> bool {
        const PF_EXITING: u32 = 0x4;
        const PF_IO_WORKER: u32 = 0x10;
        const PF_KTHREAD: u32 = 0x20_0000;
        self.flags() & (PF_EXITING | PF_IO_WORKER | PF_KTHREAD) == 0 && !self.is_in_exec()
    }

    #[inline(always)]
    fn is_in_exec(self) -> bool {
        let bit = config!(offsets.task_in_execve_bit);
        read::<u8>(self.0, bit / 8) >> (bit % 8) & 1 != 0
    }

    /// The lowest address of its kernel stack.
    #[inline(always)]
    pub fn kernel_stack(self) -> u64 {
        read(self.0, config!(offsets.task_stack))
    }

    /// The top of the main thread's stack.
    #[inline(always)]
    pub fn start_stack(self) -> u64 {
        let mm = read(self.0, config!(offsets.task_mm));
        read(mm, config!(offsets.mm_start_stack))
    }

    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        read(self.0, config!(offsets.task_tls))
    }

    /// Whether this is its `pthread_t`.
    #[inline(always)]
    pub fn has_pthread(self, id: u64) -> bool {
        is_pthread(self.thread_pointer(), id)
    }
}

/// A `pthread_t` is the thread pointer on x86-64, and lies a little below it on arm64.
#[inline(always)]
pub fn is_pthread(thread_pointer: u64, id: u64) -> bool {
    const MAX_DESCRIPTOR_BYTES: u64 = 4096;
    thread_pointer.wrapping_sub(id) < MAX_DESCRIPTOR_BYTES
}

#[inline(always)]
fn mark_of(pid: u32) -> u8 {
    SCOPE
        .get(pid / 8)
        .map_or(0, |marks| marks[pid as usize % 8])
}

/// Every fork sets or clears its new id's mark, so a mark cannot outlive its process into the next
/// one of that id, and exits need no program.
#[inline(always)]
pub fn inherit_mark(parent: Task, child: Task) {
    let parent = parent.leader();
    let parent_id = parent.id();
    let mark = if parent.is_target(parent_id) {
        MARKED
    } else if mark_of(parent_id) == MARKED_AS_PARENT {
        MARKED_FROM_EXEC
    } else {
        0
    };
    let pid = child.id();
    if pid != 0
        && let Some(marks) = SCOPE.get_ptr_mut(pid / 8)
    {
        // SAFETY: the pointer is to a map value, and only this fork writes this byte of it.
        unsafe { (*marks)[pid as usize % 8] = mark };
    }
}
