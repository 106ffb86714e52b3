//! Finds Perl in a program or a library, and how its structures are laid out. It runs in the inspector.

use object::elf;
use profiler_common::runtimes::perl::Interpreter;

use crate::inspect::{Image, table};
use crate::runtimes::interpreted::Exports;

/// Nothing if the file has no Perl. The error says why the one that it has cannot be read.
pub fn layout(image: &Image, debug: Option<&Image>) -> Option<Result<Interpreter, String>> {
    Some(read(&Exports::with("Perl_runops_standard", image, debug)?))
}

fn read(exports: &Exports) -> Result<Interpreter, String> {
    let minor = exports.contents(exports.address("PL_version")?);
    let minor = u32::from(minor.and_then(|it| it.first().copied()).unwrap_or(0));
    // Perl publishes no layout. These are from its headers. An odd version is still in development.
    let (statement, context_bytes, context_sub) = match minor {
        26 | 28 | 30 => (224, 96, 64),
        32 => (224, 104, 72),
        34 | 36 | 38 | 40 | 42 | 44 => (208, 104, 72),
        _ => return Err(format!("the layout of Perl 5.{minor} is not known")),
    };
    let mut layout = Interpreter {
        statement,
        contexts: statement + 16,
        code: exports.loop_code(exports.address("Perl_runops_standard")?)?,
        minor,
        context_bytes,
        context_sub,
        ..Interpreter::default()
    };
    if let Ok(statement) = exports.address("PL_curcop") {
        layout.statement = exports.relative(statement);
        layout.contexts = exports.relative(exports.address("PL_curstackinfo")?);
        return Ok(layout);
    }
    const OF_THREAD: &str = "PL_current_context";
    if exports.symbol(OF_THREAD).is_some() {
        layout.locals = exports.locals(OF_THREAD)?;
    }
    let main = exports
        .symbol("PL_curinterp")
        .ok_or("it has no symbol PL_curinterp")?;
    // The program may have moved a library's variable into itself. The library's slot has its address.
    let kinds = [elf::R_X86_64_GLOB_DAT, elf::R_AARCH64_GLOB_DAT];
    let mut slots = table::relocations(exports.image).filter(|it| kinds.contains(&it.kind));
    let slot = slots
        .find(|it| it.symbol == main.index)
        .map(|it| it.address);
    layout.main = exports.relative(slot.unwrap_or(main.address));
    layout.is_main_in_slot = slot.is_some().into();
    Ok(layout)
}
