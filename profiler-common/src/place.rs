//! A user frame is a place in a file, not an address: every process that runs the file shares
//! its stacks, rules and names, and naming it needs no process.
//!
//! | File ids | Stand for |
//! |---|---|
//! | Below 2^29 | Files. |
//! | From 2^29 | The same, in a mapping that a runtime steps through itself. No frame has these. |
//! | From 2^30 | Generated code: 14 bits for its process's slot, then 48 for its address. |
//! | From 2^31 | A frame that only its runtime can name: 4 bits for the runtime, then 59 of a hash. |

use bytemuck::{Pod, Zeroable};

use crate::page::PAGE_BITS;

/// The daemon's number for one version of one file. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileId(pub u32);

impl FileId {
    /// Code of which nothing is known.
    pub const UNKNOWN: Self = Self(0);
    /// Executable memory with no file behind it, as JIT compilers make.
    pub const ANONYMOUS: Self = Self(1);
    /// The first id of a real file.
    pub const FIRST: Self = Self(2);
    /// The end of the ids of real files, and the bit that marks a managed mapping.
    const MANAGED: Self = Self(1 << 29);
    /// The first id of generated code.
    pub const GENERATED: Self = Self(1 << 30);
    /// The first id of a runtime's frame.
    pub const INTERPRETED: Self = Self(1 << 31);

    #[inline(always)]
    pub fn is_real(self) -> bool {
        (Self::FIRST.0..Self::MANAGED.0).contains(&self.0)
    }

    #[inline(always)]
    pub fn is_generated(self) -> bool {
        (Self::GENERATED.0..Self::INTERPRETED.0).contains(&self.0)
    }

    /// Whether it is code with no file behind it, with or without its address.
    #[inline(always)]
    pub fn is_fileless(self) -> bool {
        self == Self::ANONYMOUS || self.is_generated()
    }
}

/// A file and an offset in it. In unknown and anonymous code, the offset is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Place(pub u64);

impl Place {
    /// The bit that is set in a runtime's frame.
    pub const INTERPRETED: u64 = (FileId::INTERPRETED.0 as u64) << 32;
    pub const UNKNOWN: Self = Self(0);
    pub const ANONYMOUS: Self = Self((FileId::ANONYMOUS.0 as u64) << 32);
    /// Mappings of code that an interpreter has generated: for its own frames, and through PCRE2 for
    /// regular expressions. No frame has these.
    pub const SCRIPT_JIT: Self = Self(Self::ANONYMOUS.0 + 1);
    pub const REGEX_JIT: Self = Self(Self::ANONYMOUS.0 + 2);
    /// Generated code that a runtime steps through itself, or may.
    pub const MANAGED: Self = Self::ANONYMOUS.managed();
    const MANAGED_BIT: u64 = (FileId::MANAGED.0 as u64) << 32;
    const RUNTIME_SHIFT: u32 = 59;
    /// How many processes can have places in generated code at once.
    pub const SLOTS: u16 = 1 << 14;
    /// Generated code from this address on has no place of its own.
    pub const ADDRESS_END: u64 = 1 << 48;

    #[inline(always)]
    pub fn new(file: FileId, offset: u32) -> Self {
        Self(u64::from(file.0) << 32 | u64::from(offset))
    }

    /// An address in the generated code of the process that has this slot.
    pub fn generated(slot: u16, address: u64) -> Self {
        Self(Self::new(FileId::GENERATED, 0).0 + u64::from(slot) * Self::ADDRESS_END + address)
    }

    /// The slot and the address, if it is in generated code.
    pub fn as_generated(self) -> Option<(u16, u64)> {
        let slot = (self.0 / Self::ADDRESS_END) as u16 % Self::SLOTS;
        (self.file().is_generated()).then_some((slot, self.0 % Self::ADDRESS_END))
    }

    /// `runtime` is one of [`runtimes::id`](crate::runtimes::id). A hash of 0 stands for a frame of
    /// which nothing more is known.
    #[inline(always)]
    pub fn of_runtime(runtime: u8, hash: u64) -> Self {
        let low = hash % (1 << Self::RUNTIME_SHIFT);
        Self(Self::INTERPRETED | u64::from(runtime) << Self::RUNTIME_SHIFT | low)
    }

    /// Marks the place of a file's mapping as code that a runtime steps through itself, or may.
    #[must_use]
    pub const fn managed(self) -> Self {
        Self(self.0 | Self::MANAGED_BIT)
    }

    #[inline(always)]
    pub fn is_managed(self) -> bool {
        self.0 / Self::MANAGED_BIT == 1
    }

    /// Without the mark of [`Self::managed`].
    #[inline(always)]
    #[must_use]
    pub fn unmanaged(self) -> Self {
        Self(self.0 - u64::from(self.is_managed()) * Self::MANAGED_BIT)
    }

    /// Makes the places of an interpreter's generated code [`Self::ANONYMOUS`] again, for a frame.
    #[inline(always)]
    #[must_use]
    pub fn as_frame(self) -> Self {
        match self.file() {
            FileId::ANONYMOUS => Self::ANONYMOUS,
            _ => self,
        }
    }

    pub fn is_of_runtime(self, runtime: u8) -> bool {
        Self::of_runtime(runtime, self.0) == self
    }

    #[inline(always)]
    pub fn is_interpreted(self) -> bool {
        self.0 & Self::INTERPRETED != 0
    }

    #[inline(always)]
    pub fn file(self) -> FileId {
        FileId((self.0 >> 32) as u32)
    }

    #[inline(always)]
    pub fn offset(self) -> u32 {
        self.0 as u32
    }

    /// The place this many bytes further into the same file.
    #[inline(always)]
    #[must_use]
    pub fn plus(self, bytes: u64) -> Self {
        // No mapping reaches past the end of its file's offsets, or of its slot's addresses.
        if self.file().0 & !FileId::MANAGED.0 >= FileId::FIRST.0 {
            Self(self.0.wrapping_add(bytes))
        } else {
            self
        }
    }

    /// The start of the page of rules that covers this place.
    #[inline(always)]
    #[must_use]
    pub fn page(self) -> Self {
        Self(self.0 >> PAGE_BITS << PAGE_BITS)
    }
}
