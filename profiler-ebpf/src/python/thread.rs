//! Finds the interpreter's state of a thread.
//!
//! Where a thread keeps the pointer to it depends on the C library, and that pointer is null while
//! the thread does not hold the lock. So the state is looked up in the interpreter's own list, by
//! the thread's `pthread_t`, and remembered.

use super::Reader;
use crate::maps::{PYTHON_THREAD_SLOTS, PYTHON_THREADS};
use crate::memory::Memory;
use crate::stacks::repeat;
use crate::task::Task;

/// The most subinterpreters and threads that are looked at.
const MAX_STEPS: u32 = 4096;
/// A `pthread_t` is the thread pointer on x86-64, and lies a little below it on arm64.
const MAX_DESCRIPTOR_BYTES: u64 = 4096;

#[repr(C)]
pub struct Search {
    thread_pointer: u64,
    interpreter: u64,
    state: u64,
}

impl Reader {
    /// Sets the frame to start from, or 0 if the thread runs no Python.
    #[inline(always)]
    pub(super) fn find_thread(&mut self, task: Task, memory: &impl Memory) {
        self.frame = 0;
        let Some(known) = PYTHON_THREADS.get_ptr_mut(task.host_id() % PYTHON_THREAD_SLOTS) else {
            return;
        };
        // SAFETY: the pointer is to a map value. It is only a hint, so others may write it.
        let known = unsafe { &mut *known };
        self.search = Search {
            thread_pointer: task.thread_pointer(),
            interpreter: 0,
            state: *known,
        };
        if *known != 0 && self.look_at_state(memory) {
            return;
        }
        self.search.interpreter = memory.word(self.layout.first).unwrap_or(0);
        self.search.state = 0;
        repeat(MAX_STEPS, |_| self.search_on(memory));
        *known = if self.frame == 0 {
            0
        } else {
            self.search.state
        };
    }

    /// A state that was freed can still look right, and must not be tried for ever.
    #[inline(always)]
    pub(super) fn forget_thread(task: Task) {
        if let Some(known) = PYTHON_THREADS.get_ptr_mut(task.host_id() % PYTHON_THREAD_SLOTS) {
            // SAFETY: the pointer is to a map value.
            unsafe { *known = 0 };
        }
    }

    /// Returns whether to go on.
    #[inline(always)]
    fn search_on(&mut self, memory: &impl Memory) -> bool {
        if self.search.state != 0 {
            if self.look_at_state(memory) {
                return false;
            }
            self.search.state = self.object.word(self.layout.next_thread);
            return true;
        }
        let interpreter = self.search.interpreter;
        let field = |offset: u32| {
            memory
                .word(interpreter.wrapping_add(offset.into()))
                .unwrap_or(0)
        };
        if interpreter != 0 {
            self.search.state = field(self.layout.first_thread);
            self.search.interpreter = field(self.layout.next_interpreter);
        }
        interpreter != 0
    }

    /// Whether it is this thread's, and has a frame. In 3.11 a state has the id of the thread that
    /// made it until its own starts, and a thread has one for each subinterpreter that it has used.
    #[inline(never)]
    fn look_at_state(&mut self, memory: &impl Memory) -> bool {
        let layout = &self.layout;
        self.object
            .read(memory, self.search.state, layout.thread_id + 8);
        let below = (self.search.thread_pointer).wrapping_sub(self.object.word(layout.thread_id));
        if below >= MAX_DESCRIPTOR_BYTES {
            return false;
        }
        let current = self.object.word(layout.thread_frame);
        self.c_frame = current;
        self.frame = match layout.minor {
            11 => memory.word(current.wrapping_add(8)).unwrap_or(0),
            12 => memory.word(current).unwrap_or(0),
            _ => current,
        };
        self.frame != 0
    }
}
