//! Makes a frame of the name that a compiler gave its code.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::profile::{CodeKind, CodeOwner, Frame, Language, Line, Module};

/// The modules of generated code.
const NAMED: &str = "[jit]";
const UNNAMED: &str = "[anonymous]";
/// What V8 puts before a function, and after that the marks of its tiers.
const V8_KINDS: [&str; 6] = [
    "JS:",
    "Eval:",
    "Function:",
    "InterpretedFunction:",
    "LazyCompile:",
    "Script:",
];
const V8_TIERS: [char; 5] = ['~', '^', '+', '*', '\''];
const WASM_TIERS: [&str; 2] = ["-liftoff", "-turbofan"];

pub fn anonymous() -> Frame {
    in_module(UNNAMED, Line::function(UNNAMED))
}

pub fn classify(module: &str, line: &Line) -> Option<CodeKind> {
    let owner = match &*line.file {
        file if file.contains("/node_modules/") => CodeOwner::Library,
        file if file.starts_with("node:") => CodeOwner::Runtime,
        _ => CodeOwner::Application,
    };
    let kind = CodeKind::new(Language::GENERATED, owner);
    [NAMED, UNNAMED].contains(&module).then_some(kind)
}

pub fn frame(name: &[u8]) -> Frame {
    let name = without_addresses(name);
    let name = String::from_utf8_lossy(&name);
    let line = of_v8(&name).unwrap_or_else(|| Line::function(&*name));
    match line.function.is_empty() {
        true => anonymous(),
        false => in_module(NAMED, line),
    }
}

fn in_module(path: &str, line: Line) -> Frame {
    Frame::of_runtime(Module::named(path).into(), [line])
}

/// The JVM names a lambda's class by its address, as in `Shop$$Lambda$1/0x00007f3c9c000a08.run`.
fn without_addresses(name: &[u8]) -> Cow<'_, [u8]> {
    static ADDRESS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new("[/.+@]?0x[0-9a-fA-F]{8,}").ok());
    (ADDRESS.as_ref()).map_or(name.into(), |address| address.replace_all(name, b""))
}

/// From the likes of `JS:*price /srv/shop.js:12:15`.
fn of_v8(name: &str) -> Option<Line> {
    let name = V8_KINDS.iter().find_map(|kind| name.strip_prefix(kind))?;
    let name = name.trim_start_matches(V8_TIERS);
    let Some((both, line)) = position(name) else {
        let wasm = WASM_TIERS.iter().find_map(|tier| name.strip_suffix(tier));
        return Some(Line::function(wasm.unwrap_or(name).trim()));
    };
    // Either may have spaces in it.
    let starts = [" /", " file:", " node:"].iter();
    let space = starts.filter_map(|start| both.find(start)).min();
    let (function, file) = both.split_at(space.or(both.rfind(' ')).unwrap_or(0));
    let file = file.trim_start();
    let function = match (function, file.rsplit('/').next()) {
        ("", Some(base)) => format!("(anonymous {base}:{line})").into(),
        _ => function.into(),
    };
    Some(Line {
        function,
        file: file.strip_prefix("file://").unwrap_or(file).into(),
        line,
        start_line: 0,
    })
}

/// Splits `:LINE:COLUMN` off, or only `:LINE`.
fn position(name: &str) -> Option<(&str, u32)> {
    fn last(text: &str) -> Option<(&str, u32)> {
        let (rest, number) = text.rsplit_once(':')?;
        Some((rest, number.parse().ok()?))
    }
    last(name).map(|once| last(once.0).unwrap_or(once))
}
