//! Follows the calls of a process's allocators, chooses blocks in proportion to their size, and tells
//! the daemon when a chosen one is freed.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::BPF_ANY;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_ktime_get_ns};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap};
use profiler_common::allocations::{Block, Call, DEFAULT_PERIOD, ReleaseRecord};
use profiler_common::arch::Registers;
use profiler_common::counts::mix;
use profiler_common::records;
use profiler_common::waits::{NO_SOURCE, Rate};

use crate::atomic::add;
use crate::firing::Firing;
use crate::kernel::read_into;
use crate::maps::{CONTROL, config};
use crate::memory::{Current, Memory};
use crate::ring::send_quietly;

/// By thread.
#[map]
static CALLS: LruHashMap<u32, AllocatorCall> = LruHashMap::with_max_entries(1, 0);

/// The chosen blocks and mappings that are held, by process and address.
#[map]
static BLOCKS: HashMap<[u64; 2], u8> = HashMap::with_max_entries(1, 0);

#[map]
static ALLOCATION_RATE: Array<Rate> = Array::with_max_entries(1, 0);

/// The samples a second above which the period grows.
const ALLOWED_RATE: u32 = 2000;
/// A call that never returns, as after a `longjmp`, must not hide later ones for good.
const LONGEST_CALL: u64 = 1_000_000_000;

/// A thread's outermost call of an allocator.
#[derive(Default)]
#[repr(C)]
pub struct AllocatorCall {
    /// As it began; 0 once it has returned.
    stack_pointer: u64,
    time: u64,
    call: u64,
    /// Where `posix_memalign` puts its result.
    result_at: u64,
    /// The bytes that it stands for; 0 if it was not chosen.
    weight: u64,
    block: Block,
}

/// What a probe needs of the registers.
#[derive(Default)]
struct Arguments {
    words: [u64; 4],
    result: u64,
    stack_pointer: u64,
}

#[inline(never)]
fn read_arguments(context: u64, is_go: bool, to: &mut Arguments) {
    let mut registers = Registers::default();
    read_into(&mut registers, context, 0);
    (to.words, to.result) = (registers.arguments(), registers.result());
    to.stack_pointer = registers.stack_pointer();
    if is_go {
        to.words[2] = registers.second_go_argument();
    }
}

#[inline(always)]
fn pending() -> Option<&'static mut AllocatorCall> {
    let pointer = CALLS.get_ptr_mut(bpf_get_current_pid_tgid() as u32)?;
    // SAFETY: the pointer is to a map value, whose thread is running here.
    Some(unsafe { &mut *pointer })
}

#[inline(always)]
fn process() -> u32 {
    (bpf_get_current_pid_tgid() >> 32) as u32
}

/// Takes one hit of a probe. Returns the weight of the sample that is due now, or 0.
#[inline(never)]
pub fn on_probe(context: *mut c_void, call: Call) -> u64 {
    let mut arguments = Arguments::default();
    read_arguments(context as u64, call == Call::GO_SPAN, &mut arguments);
    match call {
        Call::FREE => free(arguments.words[0]),
        Call::MUNMAP => unmap(arguments.words[0], arguments.words[1]),
        Call::RETURN | Call::END_OF_NEW => return end(call, &arguments),
        _ => return begin(call, &arguments),
    }
    0
}

#[inline(never)]
fn begin(call: Call, arguments: &Arguments) -> u64 {
    let Some(pending) = pending().or_else(|| add_thread().then(pending)?) else {
        return 0;
    };
    // SAFETY: the helper takes no arguments.
    let now = unsafe { bpf_ktime_get_ns() };
    // As when `malloc` calls `mmap`. After a tail call the stack is the same, and the new call counts.
    let is_nested =
        arguments.stack_pointer < pending.stack_pointer && now - pending.time < LONGEST_CALL;
    // A `new` may have thrown, and so be over. If it is not, a block that it gets from another
    // allocator is its own, and counts once either way.
    let is_mapping = call == Call::MMAP || call == Call::MREMAP;
    if is_nested && (is_mapping || Call(pending.call as u16) != Call::NEW) {
        return 0;
    }
    let [first, second, third, fourth] = arguments.words;
    let size = match call {
        Call::CALLOC => first.wrapping_mul(second),
        Call::MEMALIGN => second,
        Call::POSIX_MEMALIGN => third,
        // The old block goes at once, since another thread may get its address before this returns.
        Call::REALLOC | Call::REALLOCARRAY => {
            free(first);
            second.wrapping_mul(if call == Call::REALLOC { 1 } else { third })
        }
        Call::MMAP => size_of_mapping(first, second, third, fourth),
        Call::MREMAP => {
            // A file or a reservation stays so. One that is small may merely not have been chosen.
            let counts = forget(first) || second < DEFAULT_PERIOD;
            unmap(first, second);
            if counts { third } else { 0 }
        }
        // Go counts the spans that threads give back as negative.
        Call::GO_SPAN | Call::JAVA_BUFFER => (third as i64).max(0) as u64,
        _ => first,
    };
    (pending.time, pending.call, pending.result_at) = (now, call.0.into(), first);
    pending.weight = choose(size, now);
    pending.block = Block::default();
    if call.is_managed() {
        pending.stack_pointer = 0;
        return pending.weight;
    }
    pending.stack_pointer = arguments.stack_pointer;
    (pending.block.size, pending.block.process) = (size, process());
    pending.block.is_mapping = is_mapping.into();
    0
}

#[inline(never)]
fn add_thread() -> bool {
    let thread = bpf_get_current_pid_tgid() as u32;
    (CALLS.insert(thread, &AllocatorCall::default(), BPF_ANY.into())).is_ok()
}

/// Files, stacks and reservations of addresses count for nothing. Neither does a mapping at a fixed
/// place, which is how a runtime grows a heap of its own.
#[inline(always)]
fn size_of_mapping(address: u64, length: u64, protection: u64, flags: u64) -> u64 {
    const FIXED: u64 = 0x10;
    const ANONYMOUS: u64 = 0x20;
    const NO_RESERVE_OR_STACK: u64 = 0x4000 | 0x2_0000;
    if flags & FIXED != 0 {
        unmap(address, length);
        return 0;
    }
    let counts = protection as u32 != 0 && flags & (ANONYMOUS | NO_RESERVE_OR_STACK) == ANONYMOUS;
    if counts { length } else { 0 }
}

/// Each block is chosen on its own, so the period may follow anything that came before.
#[inline(never)]
fn choose(size: u64, now: u64) -> u64 {
    let (Some(control), Some(rate)) = (CONTROL.get(0), ALLOCATION_RATE.get(0)) else {
        return 0;
    };
    let least = match config!(every) {
        0 => DEFAULT_PERIOD,
        every => every,
    };
    let period = rate.lengthen(least, ALLOWED_RATE, now);
    let period = period.max(least << (control.heap_doublings % 32));
    match mix(config!(seed), now).checked_rem(period) {
        Some(point) if point < size => size.max(period),
        _ => 0,
    }
}

#[inline(never)]
fn end(place: Call, arguments: &Arguments) -> u64 {
    let Some(pending) = pending() else {
        return 0;
    };
    let call = Call(pending.call as u16);
    // On x86-64 a return takes its address off the stack.
    let is_its_own = arguments.stack_pointer.wrapping_sub(pending.stack_pointer) <= 8;
    if !is_its_own || (place == Call::END_OF_NEW) != (call == Call::NEW) {
        return 0;
    }
    pending.stack_pointer = 0;
    if pending.weight == 0 {
        return 0;
    }
    let address = match call {
        Call::POSIX_MEMALIGN if arguments.result as u32 != 0 => 0,
        Call::POSIX_MEMALIGN => Current.word(pending.result_at).unwrap_or(0),
        _ => arguments.result,
    };
    pending.block.address = address;
    pending.block.has_returned = (place == Call::RETURN).into();
    let has_failed = address == 0 || address == u64::MAX;
    if has_failed { 0 } else { pending.weight }
}

/// The block of the sample that [`on_probe`] has found to be due.
#[inline(never)]
pub fn describe(block: &mut Block, now: u64) {
    if let Some(pending) = pending() {
        *block = pending.block;
    }
    if let Some(rate) = ALLOCATION_RATE.get_ptr_mut(0) {
        // SAFETY: the pointer is to a map value, in which any numbers will do.
        unsafe { (*rate).count(now) };
    }
}

/// For a block whose sample has been sent. Nobody has its address yet, so nobody can have freed it.
#[inline(never)]
pub fn hold(block: &Block) {
    let key = [block.process.into(), block.address];
    let is_wanted = block.is_mapping != 0 || (block.size != 0 && config!(heap_source) != NO_SOURCE);
    if is_wanted && BLOCKS.insert(&key, 1, BPF_ANY.into()).is_err() && block.is_mapping == 0 {
        // It would otherwise look like a leak.
        release(block.address, 0, true);
    }
}

/// Returns whether it was held.
#[inline(never)]
fn forget(address: u64) -> bool {
    let key = [process().into(), address];
    // A removal takes a lock, and nearly every block is not there.
    BLOCKS.get_ptr(&key).is_some() && BLOCKS.remove(&key).is_ok()
}

#[inline(never)]
fn free(address: u64) {
    if forget(address) {
        release(address, 0, false);
    }
}

#[inline(always)]
fn unmap(address: u64, length: u64) {
    if length != 0 {
        forget(address);
        release(address, length, false);
    }
}

#[inline(never)]
fn release(address: u64, length: u64, is_lost: bool) {
    let source = config!(heap_source);
    if source == NO_SOURCE {
        return;
    }
    let Some(Firing { ticks, .. }) = Firing::begin(source) else {
        return;
    };
    let mut record = ReleaseRecord {
        kind: records::RELEASE,
        process: process(),
        address,
        length,
    };
    let bytes = size_of_val(&record) as u64;
    let is_sent = send_quietly(ptr::from_mut(&mut record).cast(), bytes);
    add(&mut ticks.fired, u64::from(is_lost) + u64::from(!is_sent));
    add(&mut ticks.counts_full, is_lost.into());
    add(&mut ticks.ring_full, (!is_sent).into());
}
