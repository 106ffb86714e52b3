//! The least that a BPF profiler can do, for `cargo xtask bench` to compare with: it has the kernel
//! walk both stacks by frame pointer, and counts them. It is no part of the product.
#![no_std]
#![no_main]

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_USER_STACK, BPF_NOEXIST, bpf_pidns_info};
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::helpers::generated::{bpf_get_ns_current_pid_tgid, bpf_get_stackid};
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{HashMap, PerCpuArray, StackTrace};
use aya_ebpf::programs::PerfEventContext;

/// The device and inode of the one PID namespace that is sampled.
#[unsafe(no_mangle)]
static NAMESPACE: [u64; 2] = [0; 2];

#[map]
static STACKS: StackTrace = StackTrace::with_max_entries(16_384, 0);

/// By process, user stack and kernel stack.
#[map]
static COUNTS: HashMap<[u32; 3], u64> = HashMap::with_max_entries(65_536, 0);

/// The samples, and the nanoseconds that they took.
#[map]
static TOTALS: PerCpuArray<[u64; 2]> = PerCpuArray::with_max_entries(1, 0);

#[perf_event]
pub fn tick(context: PerfEventContext) -> u32 {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    // SAFETY: the helpers' arguments are valid. The read is volatile since the loader sets the value.
    let (start, is_outside) = unsafe {
        let start = bpf_ktime_get_ns();
        let [device, inode] = (&raw const NAMESPACE).read_volatile();
        let failure = bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, 8);
        (start, failure != 0)
    };
    if is_outside {
        return 0;
    }
    let stack = |flags: u32| {
        let stacks = core::ptr::from_ref(&STACKS).cast_mut().cast();
        // SAFETY: the context and the map are valid.
        unsafe { bpf_get_stackid(context.as_ptr(), stacks, flags.into()) as u32 }
    };
    let key = [ids.tgid, stack(BPF_F_USER_STACK), stack(0)];
    match COUNTS.get_ptr_mut(key) {
        // SAFETY: the pointer is to a map value.
        Some(count) => unsafe { *count += 1 },
        None => drop(COUNTS.insert(key, 1, BPF_NOEXIST.into())),
    }
    if let Some(totals) = TOTALS.get_ptr_mut(0) {
        // SAFETY: the pointer is to this CPU's value, and the helper takes no arguments.
        unsafe { *totals = [(*totals)[0] + 1, (*totals)[1] + bpf_ktime_get_ns() - start] };
    }
    0
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
