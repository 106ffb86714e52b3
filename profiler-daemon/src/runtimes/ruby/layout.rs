//! Finds CRuby in a program or a library, and how its structures are laid out. It runs in the inspector.
//!
//! From 3.3 on, Ruby exports almost nothing that is needed here. In a stripped file it is found
//! through the code of functions that are exported.

use std::ffi::CStr;

use profiler_common::runtimes::interpreted::Path;
use profiler_common::runtimes::ruby::Interpreter;

use crate::inspect::{Image, number};
use crate::runtimes::interpreted::{Exports, Reference};

/// Nothing if the file has no Ruby. The error says why the one that it has cannot be read.
pub fn layout(image: &Image, debug: Option<&Image>) -> Option<Result<Interpreter, String>> {
    Some(read(&Exports::with("ruby_run_node", image, debug)?))
}

fn read(exports: &Exports) -> Result<Interpreter, String> {
    let version = exports.contents(exports.address("ruby_version")?);
    let version = version.and_then(|it| CStr::from_bytes_until_nul(it.get(..16)?).ok());
    let version = version.map(CStr::to_string_lossy).unwrap_or_default();
    let layout = from_headers(version.rsplit_once('.').unwrap_or_default().0);
    let layout = layout.ok_or_else(|| format!("the layout of Ruby {version} is not known"))?;

    let run = find_loop(exports).ok_or("its loop cannot be found")?;
    let mut code = exports.loop_code(run)?;
    let dispatch = find_dispatch(exports, run).and_then(|it| exports.parts(it));
    code.dispatch = dispatch.unwrap_or_default();
    let symbols = find_symbols(exports).ok_or("its table of symbols cannot be found")?;
    Ok(Interpreter {
        ids: exports.relative(symbols.wrapping_add(16)),
        locals: exports.locals("ruby_current_ec")?,
        code,
        ..layout
    })
}

/// Ruby publishes no layout.
fn from_headers(version: &str) -> Option<Interpreter> {
    Some(match version {
        // Up to 3.2, a class's name and a singleton's object are the first of its variables.
        "3.1" => Interpreter {
            version: 31,
            frame_bytes: 64,
            body_lines: 120,
            last_operator: 169,
            singleton_flag: 1 << 12,
            class_name: Path::new([24, 8, 48, 16]),
            class_attached: Path::new([24, 8, 48, 16]),
            ..Interpreter::default()
        },
        "3.2" => Interpreter {
            version: 32,
            body_lines: 112,
            class_name: Path::new([32, 0]),
            class_attached: Path::new([32, 0]),
            ..from_headers("3.1")?
        },
        "3.3" => Interpreter {
            version: 33,
            frame_bytes: 56,
            class_name: Path::new([152]),
            class_attached: Path::new([128]),
            ..from_headers("3.2")?
        },
        "3.4" => Interpreter {
            version: 34,
            last_operator: 170,
            singleton_flag: 1 << 13,
            ..from_headers("3.3")?
        },
        "4.0" => Interpreter {
            version: 40,
            last_operator: 171,
            class_attached: Path::new([136]),
            ..from_headers("3.4")?
        },
        _ => return None,
    })
}

/// What an exported function ends by jumping to.
fn tail_call(exports: &Exports, function: &str) -> Option<u64> {
    let references = exports.references(exports.symbol(function)?.address);
    references.into_iter().find_map(|it| match it {
        Reference::Jump(to) if exports.function_at(to)?.start == to => Some(to),
        _ => None,
    })
}

fn find_loop(exports: &Exports) -> Option<u64> {
    let named = exports.symbol("rb_vm_exec").map(|it| it.address);
    let called = || tail_call(exports, "rb_iseq_eval");
    named.or_else(|| called().filter(|&it| Some(it) == tail_call(exports, "rb_iseq_eval_main")))
}

/// `vm_exec_core`, which is by far the largest function that the loop calls.
fn find_dispatch(exports: &Exports, run: u64) -> Option<u64> {
    let called = exports
        .references(run)
        .into_iter()
        .filter_map(|it| match it {
            Reference::Call(to) => exports.function_at(to).filter(|it| it.start == to),
            _ => None,
        });
    Some(called.max_by_key(|it| it.end - it.start)?.start)
}

/// `ruby_global_symbols`. In the file it has the number of built-in ids, and then zeros.
fn find_symbols(exports: &Exports) -> Option<u64> {
    let is_table = |contents: &[u8; 24]| {
        (128..1024).contains(&number(&contents[..8])) && contents[8..] == [0; 16]
    };
    let named = exports.symbol("ruby_global_symbols").map(|it| it.address);
    named.or_else(|| {
        let lookup = tail_call(exports, "rb_id2str");
        let lookup = lookup.or_else(|| Some(exports.symbol("rb_id2str")?.address))?;
        exports
            .references(lookup)
            .into_iter()
            .find_map(|it| match it {
                Reference::Data(at) if is_table(exports.contents(at)?.first_chunk()?) => Some(at),
                _ => None,
            })
    })
}
