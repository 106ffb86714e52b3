//! What the daemon tells the BPF programs before it loads them. The verifier sees these as
//! constants, so a feature that is off costs nothing.

use bytemuck::{Pod, Zeroable};

use crate::thread_labels::FileOffsets;

/// The inode number of the host's PID namespace.
pub const HOST_PID_NAMESPACE: u32 = 0xefff_fffc;

/// A process's byte in the `SCOPE` map: it is a target, or a descendant of one.
pub const MARKED: u8 = 1;
/// The process is a command that we are starting. Until its exec it is only a copy of ourselves.
pub const MARKED_FROM_EXEC: u8 = 2;
/// The process is no target itself, but the commands that it starts are.
pub const MARKED_AS_PARENT: u8 = 3;

/// A value of [`Config::lacks_counter_times`].
pub const CLOCK_IN_GROUP: u32 = 2;

/// No user has this id.
pub const ANY_OWNER: u32 = u32::MAX;

// A CPU has a slot of scratch space for each of the programs that may interrupt or preempt each other.
/// Counters use it too.
pub const TIMER_SLOT: u32 = 0;
pub const SWITCH_SLOT: u32 = 1;
pub const SCAN_SLOT: u32 = 2;
/// A trigger takes whichever is free.
pub const TRIGGER_SLOTS: core::ops::Range<u32> = 3..7;

/// What the daemon tells the programs while they run.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    /// Which of the two generations is being written.
    pub generation: u8,
    /// A trigger fires from the moment it is attached, and is ignored until this is set.
    pub is_on: u8,
    /// How often the period of `heap` is doubled, for all the blocks that are held.
    pub heap_doublings: u8,
    pub padding: [u8; 5],
    /// A scan takes the stack of a waiting thread again if that was taken before this time.
    pub retake_before: u64,
    /// No timer has been restarted since this time. It lies in the future while they are.
    pub timers_restarted: u64,
    /// How many processes have a runtime's layout. It is written on its own.
    pub runtimes: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// Random, so that no program can choose stacks whose ids collide.
    pub seed: u64,
    /// The bits of a return address that pointer authentication uses.
    pub signature_bits: u64,
    /// Non-zero: only tasks under the cgroup v2 with this id are sampled.
    pub only_cgroup: u64,
    /// The N of sources that sample every Nth event of a thread.
    pub every: u64,
    /// A token bucket limits each source but timers, on each CPU. This is the nanoseconds for one token.
    pub flood_interval: u64,
    /// The bucket's size, in nanoseconds.
    pub flood_savings: u64,
    /// The shortest stratum of [chosen waits](crate::waits), in nanoseconds.
    pub wait_period: u64,
    /// The samples a second of a service, and of the host, above which strata become longer.
    pub service_rate: u32,
    pub host_rate: u32,
    /// The sources whose waits are chosen, or [`NO_SOURCE`](crate::waits::NO_SOURCE).
    pub off_cpu_source: u32,
    pub run_queue_source: u32,
    /// That of `heap`, likewise.
    pub heap_source: u32,
    /// Non-zero: `heap` or `alloc` is among the sources.
    pub probes_allocators: u32,
    /// A bit for each source that leaves out some processes in scope.
    pub limited_sources: u32,
    /// And for each that needs the waits which go on.
    pub waiting_sources: u32,
    /// The inode number of the daemon's PID namespace.
    pub pid_namespace: u32,
    /// Non-zero: only processes marked in the `SCOPE` map are sampled.
    pub only_marked: u32,
    /// Unless [`ANY_OWNER`], only this user's tasks are sampled, and none that are private.
    pub only_owner: u32,
    /// And then only those of this group.
    pub only_group: u32,
    /// Non-zero: the kernel gives a counter's value but not its times. If it is
    /// [`CLOCK_IN_GROUP`], one more member of the group is a clock, which runs when the others do.
    pub lacks_counter_times: u32,
    /// Non-zero: each sample goes through the ring, and none is summed in the kernel.
    pub streams: u32,
    /// Non-zero: such a sample has its registers.
    pub keeps_registers: u32,
    /// The number of counters in the group that is read at each sample.
    pub counters: u32,
    /// Non-zero: the waits of threads that block are sent.
    pub sends_blocked: u32,
    /// Non-zero: so are those of threads that are preempted.
    pub sends_preempted: u32,
    /// The number of slots in the `SEEN` map, less one.
    pub seen_mask: u32,
    pub ring_bytes: u32,
    /// Pages of stack that each tick earns its CPU the right to copy.
    pub copy_pages_per_tick: u32,
    /// Non-zero: the pids controller is in a cgroup v1 hierarchy.
    pub cgroup_v1: u32,
    /// Non-zero: reading user memory can lock this kernel up, so it walks user stacks itself.
    pub only_frame_pointers: u32,
    /// The most frames that the kernel gives of its own stack.
    pub kernel_frames: u32,
    /// Which thread labels are read: 0 for none, [`ALL_KEYS`](crate::thread_labels::ALL_KEYS) or
    /// [`CHOSEN_KEYS`](crate::thread_labels::CHOSEN_KEYS).
    pub thread_labels: u32,
    /// How many sources there are.
    pub sources: u32,
    pub offsets: Offsets,
}

/// Where this kernel keeps the fields that the programs read, in bytes, from its BTF.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets {
    pub task_flags: u32,
    pub task_mm: u32,
    pub task_pid: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub task_start_time: u32,
    pub task_self_exec_id: u32,
    pub task_comm: u32,
    /// `in_execve` is a bit field, so this one is in bits.
    pub task_in_execve_bit: u32,
    /// The thread pointer, which the C libraries keep just above a thread's stack.
    pub task_tls: u32,
    pub task_cgroups: u32,
    pub task_real_cred: u32,
    pub task_state: u32,
    pub task_stack: u32,
    /// Where a task's user registers are in its kernel stack; 0 if the kernel has a helper for that.
    pub stack_registers: u32,
    /// Non-zero: `sched_switch` has the state of the previous task as its fourth argument.
    pub switch_has_state: u32,
    /// 0 in a kernel for one CPU.
    pub task_on_cpu: u32,
    pub task_nvcsw: u32,
    pub task_nivcsw: u32,
    /// The run queue of its cgroup on its CPU. All three are 0 in a kernel that cannot throttle one.
    pub task_queue: u32,
    pub queue_throttle_count: u32,
    pub queue_throttled_time: u32,
    /// The pointer to the structure that says whether the task may be dumped, and where it says so.
    pub task_dumpable_holder: u32,
    pub dumpable: u32,
    pub cred_uid: u32,
    pub cred_euid: u32,
    pub cred_suid: u32,
    pub cred_gid: u32,
    pub cred_egid: u32,
    pub cred_sgid: u32,
    pub cred_cap_permitted: u32,
    pub cred_user_ns: u32,
    pub user_ns_owner: u32,
    pub mm_start_stack: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_ns: u32,
    pub pid_namespace_inum: u32,
    pub css_set_dfl_cgrp: u32,
    /// The pids controller's element of `subsys`; 0 in a kernel without it.
    pub css_set_pids: u32,
    pub css_cgroup: u32,
    pub cgroup_parent: u32,
    pub cgroup_kn: u32,
    pub kernfs_node_id: u32,
    pub kernfs_node_name: u32,
    pub files: FileOffsets,
}

const _: () = assert!(size_of::<Config>() == 392);
