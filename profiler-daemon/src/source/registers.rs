//! The names of user registers, as perf spells them.

use super::BadSource;
use super::nearest::unknown;

/// In the order of the words of [`profiler_common::arch::Registers`].
#[cfg(target_arch = "x86_64")]
const NAMES: &str = "r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax ip cs flags sp ss";
#[cfg(target_arch = "aarch64")]
const NAMES: &str = "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 \
                     x21 x22 x23 x24 x25 x26 x27 x28 x29 lr sp pc pstate";

/// A register's name, and its place among those words.
pub fn find(name: &str) -> Result<(&'static str, usize), BadSource> {
    let mut all = NAMES.split(' ').zip(0..);
    let found = all.find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.ok_or_else(|| unknown("register", name, NAMES.split(' '), ""))
}
