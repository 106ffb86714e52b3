//! What the symbol tables tell the analysis of code that has no unwind data.

use object::{Object, ObjectSymbol, SymbolKind};

use super::layout;

const MAX_SYMBOLS: usize = 1 << 20;
/// Symbols can share a name, so the names may add up to far more than the file.
const MAX_NAME_BYTES: usize = 128 << 20;

/// Whether the file defines a function of V8, as Node does.
pub fn has_v8(file: &[u8]) -> bool {
    layout::sections(file)
        .is_some_and(|object| functions(&object).any(|(_, name)| name.starts_with(b"_ZN2v8")))
}

/// The sorted addresses at which a function can be called.
pub fn entries(file: &[u8]) -> Vec<u64> {
    let Some(object) = layout::sections(file) else {
        return Vec::new();
    };
    // `f.cold` is a part of `f` that is jumped to with the frame already built.
    let is_cold = |name: &[u8]| {
        name.split(|&byte| byte == b'.')
            .skip(1)
            .any(|it| it == b"cold")
    };
    let called = functions(&object).filter(|(_, name)| !is_cold(name));
    let mut addresses: Vec<_> = called.map(|(address, _)| address).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses.shrink_to_fit();
    addresses
}

/// The address and name of each function that the file defines.
fn functions<'a>(object: &object::File<'a>) -> impl Iterator<Item = (u64, &'a [u8])> {
    let symbols = (object.dynamic_symbols().chain(object.symbols())).take(MAX_SYMBOLS);
    let defined = symbols.filter(|it| it.kind() == SymbolKind::Text && !it.is_undefined());
    let mut name_bytes = 0;
    defined.map_while(move |symbol| {
        let name = symbol.name_bytes().ok()?;
        name_bytes += name.len();
        (name_bytes <= MAX_NAME_BYTES).then(|| (symbol.address(), name))
    })
}
