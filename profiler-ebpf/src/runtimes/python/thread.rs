//! Finds the interpreter's states of a thread.
//!
//! Where a thread keeps the pointer to its state depends on the C library, and that pointer is null
//! while the thread does not hold the lock. So the state is looked up in the interpreter's own list,
//! by the thread's `pthread_t`, and remembered.
//!
//! A thread has a state in each subinterpreter that it has called into, so where there are any, the
//! search goes on after a state's frames. The lists start with the newest, which is the innermost
//! unless the calls went from a newer interpreter to an older one. Then the weaving fails, as a cut.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use super::Reader;
use crate::copy::LARGEST_STACK;
use crate::memory::Memory;
use crate::task::{Task, is_pthread};

const PYTHON_THREAD_SLOTS: u32 = 4096;

/// The address of the state that a thread last had in its interpreter, by the low bits of its id.
#[map]
static PYTHON_THREADS: Array<u64> = Array::with_max_entries(PYTHON_THREAD_SLOTS, 0);

#[repr(C)]
pub struct Search {
    thread_pointer: u64,
    /// The part of its stack that the thread uses. The size is 0 where states are matched by thread id instead.
    stack: u64,
    stack_bytes: u64,
    /// The next to look at, and the last state that had a frame.
    interpreter: u64,
    state: u64,
    found: u64,
    has_subinterpreters: bool,
}

impl Reader {
    /// Sets the frame to start from, or else where to search for one.
    #[inline(always)]
    pub(super) fn start_search(&mut self, task: Task, memory: &impl Memory, sp: u64) {
        let first = memory.field(self.layout.first, 0);
        let second = memory.field(first, self.layout.next_interpreter);
        self.frame = 0;
        self.search = Search {
            thread_pointer: task.thread_pointer(),
            stack: sp,
            stack_bytes: 0,
            interpreter: first,
            state: 0,
            found: 0,
            has_subinterpreters: second != 0,
        };
        if !self.search.has_subinterpreters {
            let known = PYTHON_THREADS.get(task.host_id() % PYTHON_THREAD_SLOTS);
            if let Some(&known @ 1..) = known {
                self.look_at_state(memory, known);
            }
        } else if matches!(self.layout.minor, 11 | 12) {
            // These lend a subinterpreter's state to any thread, under the id of the one that made
            // it. But its `_PyCFrame` is on the stack of the thread that runs it.
            let tops = [task.start_stack(), self.search.thread_pointer];
            let bytes = tops[0].wrapping_sub(sp).min(tops[1].wrapping_sub(sp));
            self.search.stack_bytes = if bytes < LARGEST_STACK { bytes } else { 0 };
        }
    }

    /// Remembers the state, unless it led to nonsense: one that was freed can still look right, and
    /// must not be tried for ever.
    #[inline(always)]
    pub(super) fn end_search(&self, task: Task) {
        if let Some(known) = PYTHON_THREADS.get_ptr_mut(task.host_id() % PYTHON_THREAD_SLOTS) {
            let is_sound = self.frame == 0;
            // SAFETY: the pointer is to a map value. It is only a hint, so others may write it.
            unsafe { *known = if is_sound { self.search.found } else { 0 } };
        }
    }

    /// Looks at one more state or interpreter. Returns whether to go on.
    #[inline(never)]
    pub(super) fn search_on(&mut self, memory: &impl Memory) -> bool {
        if self.search.found != 0 && !self.search.has_subinterpreters {
            return false;
        }
        if self.search.state != 0 {
            self.look_at_state(memory, self.search.state);
            self.search.state = self.object.word(self.layout.next_thread);
            return true;
        }
        let interpreter = self.search.interpreter;
        if interpreter != 0 {
            self.search.state = memory.field(interpreter, self.layout.first_thread);
            self.search.interpreter = memory.field(interpreter, self.layout.next_interpreter);
        }
        interpreter != 0
    }

    /// Takes its frame, if it is this thread's and has one. In 3.11 a state has the id of the thread
    /// that made it until its own starts.
    #[inline(never)]
    fn look_at_state(&mut self, memory: &impl Memory, state: u64) {
        let (layout, search) = (&self.layout, &mut self.search);
        self.object.read(memory, state, layout.thread_id + 8);
        let (id, current) = (
            self.object.word(layout.thread_id),
            self.object.word(layout.thread_frame),
        );
        let is_own = match search.stack_bytes {
            0 => is_pthread(search.thread_pointer, id),
            bytes => current.wrapping_sub(search.stack) < bytes,
        };
        if !is_own {
            return;
        }
        self.c_frame = current;
        self.frame = match layout.minor {
            11 => memory.field(current, 8),
            12 => memory.field(current, 0),
            _ => current,
        };
        if self.frame != 0 {
            search.found = state;
        }
    }
}
