//! What a function's instructions refer to. That leads to what a stripped file does not export.

#[cfg(any(target_arch = "aarch64", test))]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::references;
#[cfg(target_arch = "x86_64")]
pub use x86_64::references;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    Call(u64),
    Jump(u64),
    /// A jump on a condition.
    Branch(u64),
    Data(u64),
    /// The address of a jump through a register or a table.
    ComputedJump {
        at: u64,
    },
}

impl Reference {
    pub fn target(self) -> Option<u64> {
        match self {
            Self::Call(it) | Self::Jump(it) | Self::Branch(it) | Self::Data(it) => Some(it),
            Self::ComputedJump { .. } => None,
        }
    }
}
