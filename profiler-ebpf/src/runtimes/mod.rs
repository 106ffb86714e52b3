//! The list of runtimes, and what a sample asks of them. A process that has none pays one lookup.

mod go;
mod managed;
mod perl;
mod php;
mod python;
mod ruby;
pub mod state;

use core::ptr;

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use bytemuck::{bytes_of, bytes_of_mut};
use profiler_common::arch::Register;
use profiler_common::counts::mix;
use profiler_common::runtimes::{FrameRecord, RESEND_BITS, ReadStack, RuntimeEntry};
use profiler_common::walk::MAX_FRAMES;
use profiler_common::{Place, WalkEnd, records};

use crate::kernel::copy;
use crate::loops::repeat;
use crate::maps::{CONTROL, ON_DEMAND, config};
use crate::memory::{Current, Memory};
use crate::ring::{has_room, is_seen, mark_seen, send_at_once};
use crate::scratch::Scratch;
use crate::task::Task;
pub use go::{find as find_stacks, send_other_stacks};
use managed::Windowed;

/// By process id.
#[map]
static RUNTIMES: HashMap<u32, RuntimeEntry> = HashMap::with_max_entries(1, ON_DEMAND);

/// Before the walk of a user stack: reads an interpreter's frames, and the layout of managed code.
#[inline(always)]
pub fn start(task: Task, memory: &impl Memory, scratch: &mut Scratch) {
    scratch.interpreted.clear();
    scratch.runtimes.walkers.clear();
    let has_any = CONTROL.get(0).is_some_and(|it| it.runtimes != 0);
    if has_any
        && scratch.user.is_present
        && config!(only_frame_pointers) == 0
        && take_layouts(scratch)
    {
        read_python(task, memory, scratch);
        read_php(task, memory, scratch);
        read_ruby(task, memory, scratch);
        read_perl(task, memory, scratch);
    }
}

/// Returns whether the process has an interpreter.
#[inline(never)]
fn take_layouts(scratch: &mut Scratch) -> bool {
    let (process, runtimes) = (&scratch.sample.key.task.process, &mut scratch.runtimes);
    // SAFETY: the pointer is to a map value.
    let Some(entry) = RUNTIMES.get_ptr(&process.pid).map(|it| unsafe { &*it }) else {
        return false;
    };
    runtimes.seed = process.mixed_into(config!(seed));
    if entry.process == *process {
        runtimes.walkers.start(&entry.managed, copy);
        runtimes.window.clear();
    }
    let task = &scratch.sample.key.task;
    runtimes.seed_of_forks = mix(mix(config!(seed), task.cgroup), task.uid.into());
    let has_any = entry.python.first | entry.php.globals | entry.perl.contexts != 0
        || entry.ruby.version != 0;
    if has_any {
        copy(
            bytes_of_mut(&mut runtimes.python.layout),
            bytes_of(&entry.python),
        );
        copy(bytes_of_mut(&mut runtimes.php.layout), bytes_of(&entry.php));
        copy(
            bytes_of_mut(&mut runtimes.ruby.layout),
            bytes_of(&entry.ruby),
        );
        copy(
            bytes_of_mut(&mut runtimes.perl.layout),
            bytes_of(&entry.perl),
        );
    }
    has_any
}

/// Makes the function that reads one interpreter's frames, if the process has it. Of several
/// interpreters in one thread, only the first shows its frames.
macro_rules! reader {
    ($name:ident, $reader:ident, $is_set:ident, $seed:ident) => {
        #[inline(never)]
        fn $name(task: Task, memory: &impl Memory, scratch: &mut Scratch) {
            let (runtimes, frames) = (&mut scratch.runtimes, &mut scratch.interpreted);
            if runtimes.$reader.layout.$is_set != 0 && frames.is_empty() {
                frames.start(task, &scratch.sample);
                let sample = (&scratch.sample, runtimes.$seed);
                let walk_end = runtimes.$reader.read((task, memory), sample, frames);
                if walk_end.is_cut() {
                    scratch.sample.key.walk_end = walk_end as u32;
                }
            }
        }
    };
}
reader!(read_python, python, first, seed);
reader!(read_php, php, globals, seed_of_forks);
reader!(read_ruby, ruby, version, seed);
reader!(read_perl, perl, contexts, seed_of_forks);

/// The id of the runtime whose managed code the walk has come to.
#[inline(always)]
pub fn owner(scratch: &mut Scratch) -> Option<u8> {
    if scratch.runtimes.walkers.is_clear() {
        return None;
    }
    let memory = Windowed(scratch);
    (scratch.runtimes.walkers).owner(scratch.sample.walk.cursor.code_address(), &memory)
}

/// Steps out of managed code. Returns the frame that it has left, if any, and why the walk ends, if
/// it does.
#[inline(always)]
pub fn step(scratch: &mut Scratch, runtime: u8) -> (Option<Place>, Result<(), WalkEnd>) {
    let memory = Windowed(scratch);
    let (cursor, runtimes) = (&mut scratch.sample.walk.cursor, &mut scratch.runtimes);
    let stepped = (runtimes.walkers).step(runtime, (cursor, &mut runtimes.record.frame), &memory);
    if runtimes.record.frame.object == 0 {
        (
            stepped.is_err().then_some(Place::of_runtime(runtime, 0)),
            stepped,
        )
    } else if send_frame(scratch, runtime) {
        (Some(scratch.runtimes.record.place), stepped)
    } else {
        (None, Err(WalkEnd::RingFull))
    }
}

/// Before a copy of the current stack is sent: sends the notes of the frames that are left to walk.
#[inline(never)]
pub fn send_notes(scratch: &mut Scratch) {
    if scratch.runtimes.walkers.is_clear() {
        return;
    }
    let fp = (scratch.sample.walk.cursor).value(Register::FRAME_POINTER, &|it| Current.word(it));
    scratch.runtimes.noted_frame = fp.unwrap_or(0);
    scratch.interpreted.start_notes();
    repeat(MAX_FRAMES, scratch, |scratch, _| {
        let (memory, fp) = (Windowed(scratch), scratch.runtimes.noted_frame);
        let Some(note) = scratch.runtimes.walkers.note(fp, &memory) else {
            return false;
        };
        scratch.runtimes.noted_frame = memory.stack(fp);
        (note == 0 || scratch.interpreted.push_note(fp, note)) && scratch.runtimes.noted_frame > fp
    });
    scratch.interpreted.send_notes(&scratch.sample);
}

/// Gives the record's frame its place, and sends it unless the daemon has it. As for stacks, the
/// order is: send, mark as seen, count.
#[inline(always)]
fn send_frame(scratch: &mut Scratch, runtime: u8) -> bool {
    let record = &mut scratch.runtimes.record;
    record.place = record.frame.place(runtime, scratch.runtimes.seed);
    // A mark that changes with time lets the daemon forget frames without telling us.
    let time = scratch.sample.count.last_time;
    let mark = mix(record.place.0, time >> RESEND_BITS) | 1;
    record.frame.is_in_file() || is_seen(mark) || send_new_frame(scratch, mark)
}

#[inline(never)]
fn send_new_frame(scratch: &mut Scratch, mark: u64) -> bool {
    let record = &mut scratch.runtimes.record;
    (record.kind, record.process) = (records::FRAME, scratch.sample.key.task.process);
    // One program's endless new code must leave room for the stacks and copies of others.
    let bytes = size_of::<FrameRecord>() as u64;
    let is_sent = has_room(2, 0) && send_at_once(ptr::from_mut(record).cast(), bytes);
    if is_sent {
        mark_seen(mark);
    }
    is_sent
}
