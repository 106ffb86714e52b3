//! Finds a method's namespace, types and name in its assembly's metadata.

use super::metadata::{
    MEMBER_REF, METHOD_DEF, Metadata, NESTED_CLASS, TYPE_DEF, TYPE_REF, TYPE_SPEC,
};
use super::numbers::NumberReader;
use super::spelling::spell;

const MAX_NESTING: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// A row of the assembly's own methods.
    Defined(u32),
    /// A row of those that it refers to.
    Referenced(u32),
    /// One that only another assembly's metadata has.
    Foreign,
}

pub fn name(metadata: &Metadata, method: Method) -> Option<String> {
    let (name, (table, mut row)) = match method {
        Method::Defined(row) => {
            // A type has the methods from its first one up to the next type's.
            let owner = metadata.search(TYPE_DEF, 5, row)?;
            (metadata.text(METHOD_DEF, row, 3)?, (TYPE_DEF, owner))
        }
        Method::Referenced(row) => (
            metadata.text(MEMBER_REF, row, 1)?,
            referenced_owner(metadata, row)?,
        ),
        Method::Foreign => return None,
    };
    let mut types = Vec::new();
    while types.len() < MAX_NESTING {
        types.insert(0, metadata.text(table, row, 1)?);
        match enclosing(metadata, table, row) {
            Some(outer) => row = outer,
            None => {
                return Some(spell(metadata.text(table, row, 2)?, &types, name))
                    .filter(|it| !it.is_empty());
            }
        }
    }
    None
}

fn enclosing(metadata: &Metadata, table: u8, row: u32) -> Option<u32> {
    if table == TYPE_REF {
        let scope = metadata.cell(TYPE_REF, row, 0)?;
        return (scope & 3 == 3).then_some(scope >> 2);
    }
    let found = metadata.search(NESTED_CLASS, 0, row)?;
    (metadata.cell(NESTED_CLASS, found, 0)? == row)
        .then(|| metadata.cell(NESTED_CLASS, found, 1))?
}

/// The table and the row of the type that has a referenced method.
fn referenced_owner(metadata: &Metadata, row: u32) -> Option<(u8, u32)> {
    const GENERIC_INSTANCE: u8 = 0x15;
    let parent = metadata.cell(MEMBER_REF, row, 0)?;
    let (tag, row) = match parent & 7 {
        4 => {
            let signature = metadata.blob(metadata.cell(TYPE_SPEC, parent >> 3, 0)?)?;
            let generic = NumberReader(signature.strip_prefix(&[GENERIC_INSTANCE])?.get(1..)?)
                .compressed()?;
            (generic & 3, generic >> 2)
        }
        tag => (tag, parent >> 3),
    };
    Some((*[TYPE_DEF, TYPE_REF].get(tag as usize)?, row))
}
