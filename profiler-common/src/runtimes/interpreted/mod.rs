//! What all interpreters share: the places of their frames, how their code is sent, and how their
//! frames find their position among the native ones.

mod aarch64;
mod code;
mod loops;
mod path;
mod thread_local;
mod x86_64;

pub use code::{
    AbsentText, CodeRecord, ENDS_RUN, MAX_TABLE_BYTES, MAX_TEXT_BYTES, PIECE_BYTES, Part,
};
pub use code::{UNKNOWN_POSITION, code_id, id_of, position_of, split_line};
pub use loops::{CodeRange, LoopCode, LoopMark, Role};
pub use path::Path;
pub use thread_local::ThreadLocal;

/// The start of one of an interpreter's structures.
pub type Object = super::Object<32>;
