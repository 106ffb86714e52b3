//! Registers and unwind rules of arm64.

mod cursor;
mod registers;
mod rule;
#[cfg(test)]
mod tests;

pub use cursor::Cursor;
pub use registers::Registers;
pub use rule::{Register, Rule, Slot};

/// How far below the stack pointer a function may keep data. Go saves its frame pointer there.
pub const RED_ZONE: u64 = 16;
/// How much of the stack a call takes.
pub const RETURN_BYTES: u64 = 0;
/// Where, from its stack pointer, Go's `cgocallback` keeps the system stack's earlier one.
pub const GO_CALLBACK_SLOT: u64 = 16;
/// Where, from the thread pointer, Go's goroutine is unless C has thread-local variables too.
pub const GO_THREAD_SLOTS: [i64; 2] = [16, 24];
