//! Reads the signature by which a ReadyToRun image lists an instance of a generic method. Only the
//! method is wanted, so its types are skipped.

use super::methods::Method;
use super::numbers::NumberReader;

const HAS_TYPE_ARGUMENTS: u32 = 0x04;
const IS_SLOT: u32 = 0x08;
const IS_REFERENCED: u32 = 0x10;
const HAS_CONSTRAINT: u32 = 0x20;
const HAS_OWNER: u32 = 0x40;
const HAS_MODULE: u32 = 0x80;

const CLASS: u8 = 0x12;
const VALUE_TYPE: u8 = 0x11;
const GENERIC_INSTANCE: u8 = 0x15;
const IN_MODULE: u8 = 0x3f;
/// It bounds the recursion, too.
const MAX_BYTES: usize = 1024;

/// The method, and the length of its signature.
pub fn method(bytes: &[u8]) -> Option<(Method, usize)> {
    let bytes = bytes.get(..MAX_BYTES).unwrap_or(bytes);
    let mut rest = NumberReader(bytes);
    let flags = rest.compressed()?;
    let has = |flag| flags & flag != 0;
    if has(HAS_MODULE) {
        rest.compressed()?;
    }
    let is_owner_foreign = has(HAS_OWNER) && is_foreign(rest.0);
    skip_types(&mut rest, has(HAS_OWNER).into())?;
    let row = rest.compressed()?;
    if has(HAS_TYPE_ARGUMENTS) {
        let count = rest.compressed()?;
        skip_types(&mut rest, count)?;
    }
    skip_types(&mut rest, has(HAS_CONSTRAINT).into())?;
    let method = if has(HAS_MODULE | IS_SLOT) || is_owner_foreign {
        Method::Foreign
    } else if has(IS_REFERENCED) {
        Method::Referenced(row)
    } else {
        Method::Defined(row)
    };
    Some((method, bytes.len() - rest.0.len()))
}

fn is_foreign(owner: &[u8]) -> bool {
    matches!(owner, [IN_MODULE, ..] | [GENERIC_INSTANCE, IN_MODULE, ..])
}

fn skip_numbers(rest: &mut NumberReader, count: u32) -> Option<()> {
    (0..count).try_for_each(|_| rest.compressed().map(drop))
}

fn skip_types(rest: &mut NumberReader, count: u32) -> Option<()> {
    (0..count).try_for_each(|_| match rest.take(1)?[0] {
        // Those that are built in, and the stand-in for any class.
        0x01..=0x0e | 0x16 | 0x18 | 0x19 | 0x1c | 0x3e => Some(()),
        // A token, or the number of a type parameter.
        CLASS | VALUE_TYPE | 0x13 | 0x1e | 0x3b => skip_numbers(rest, 1),
        // Pointers, references, vectors and the like.
        0x0f | 0x10 | 0x1d | 0x3d | 0x45 => skip_types(rest, 1),
        // The first two are modifiers.
        0x1f | 0x20 | IN_MODULE => skip_numbers(rest, 1).and_then(|()| skip_types(rest, 1)),
        GENERIC_INSTANCE => {
            skip_types(rest, 1)?;
            let count = rest.compressed()?;
            skip_types(rest, count)
        }
        // An array, with its rank, its sizes and its lower bounds.
        0x14 => {
            skip_types(rest, 1)?;
            skip_numbers(rest, 1)?;
            (0..2).try_for_each(|_| {
                rest.compressed()
                    .and_then(|count| skip_numbers(rest, count))
            })
        }
        // A pointer to a function, with its convention, its result and its parameters.
        0x1b => {
            rest.take(1)?;
            let count = rest.compressed()?;
            skip_types(rest, count + 1)
        }
        _ => None,
    })
}
