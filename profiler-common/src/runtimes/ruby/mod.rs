//! What the BPF programs know of CRuby.

use bytemuck::{Pod, Zeroable};

use super::interpreted::{LoopCode, Path, ThreadLocal};

/// The forms of a method's owner: a class or a module, or the one whose singleton class it is.
pub const OF_INSTANCES: u32 = 0;
pub const OF_SINGLETON: u32 = 1;

/// One process's interpreter: addresses, and offsets in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Interpreter {
    /// The address of the array that has the text of each id, or 0 if it has not been found.
    pub ids: u64,
    /// Variables of which one points to the context of the running fiber.
    pub locals: ThreadLocal,
    pub code: LoopCode,
    /// 31 for 3.1.
    pub version: u32,
    pub frame_bytes: u32,
    /// In the body of an instruction sequence: its entries of lines, and then their number and index.
    pub body_lines: u32,
    /// Ids up to this one are their own serial numbers.
    pub last_operator: u32,
    pub singleton_flag: u32,
    /// From a class to its name, and from a singleton class to its object.
    pub class_name: Path,
    pub class_attached: Path,
    pub padding: u32,
}
