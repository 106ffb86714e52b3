//! Pages of unwind rules: the unit in which rules are compiled, loaded and evicted.
//!
//! A page covers [`PAGE_BYTES`] of a file, by file offset. Its rows are sorted, the first is at
//! offset 0, and each holds until the next. So every byte of a page has exactly one rule.

use crate::arch::Rule;

/// The base-2 logarithm of [`PAGE_BYTES`].
pub const PAGE_BITS: u32 = 14;
/// How much of a file one page of rules covers. Page `n` starts at file offset `n * PAGE_BYTES`.
pub const PAGE_BYTES: u32 = 1 << PAGE_BITS;

/// An offset within a page and the rule that holds from there on.
///
/// The offset is in the top bits, so rows sort as plain words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Row(pub u64);

impl Row {
    const RULE_MASK: u64 = (1 << Rule::BITS) - 1;

    /// The row that starts at a file offset, of which only the place within its page is kept.
    #[inline(always)]
    pub fn new(offset: u32, rule: Rule) -> Self {
        Self::packed(offset, rule.pack())
    }

    /// The same, for a packed rule of any machine.
    #[inline(always)]
    pub fn packed(offset: u32, rule: u64) -> Self {
        Self(u64::from(offset) << Rule::BITS | rule)
    }

    /// The greatest word that a row covering this file offset can be.
    #[inline(always)]
    pub fn search_key(offset: u32) -> u64 {
        u64::from(offset) << Rule::BITS | Self::RULE_MASK
    }

    /// Where the row starts, counted from the start of its page.
    #[inline(always)]
    pub fn offset(self) -> u32 {
        (self.0 >> Rule::BITS) as u32
    }

    #[inline(always)]
    pub fn rule(self) -> Rule {
        Rule::unpack(self.0 & Self::RULE_MASK)
    }
}

const _: () = assert!(PAGE_BITS + Rule::BITS == u64::BITS);
