//! Registers and unwind rules of x86-64.

mod cursor;
mod registers;
mod rule;

pub use cursor::Cursor;
pub use registers::Registers;
pub use rule::{Register, Rule, Saved, Slot};

/// How far below the stack pointer a function may keep data. Epilogues leave saved registers there.
pub const RED_ZONE: u64 = 128;
/// How much of the stack a call takes.
pub const RETURN_BYTES: u64 = 8;
/// Where, from its stack pointer, Go's `cgocallback` keeps the system stack's earlier one.
pub const GO_CALLBACK_SLOT: u64 = 0;
/// Where, from the thread pointer, Go's goroutine is unless C has thread-local variables too.
pub const GO_THREAD_SLOTS: [i64; 2] = [-8, -16];
