//! Finds PHP in a program or a library, and how its structures are laid out. It runs in the inspector.

use memchr::memmem;
use profiler_common::runtimes::php::Interpreter;

use crate::inspect::Image;
use crate::runtimes::interpreted::{Exports, Reference};

/// Nothing if the file has no PHP. The error says why the one that it has cannot be read.
pub fn layout(image: &Image, debug: Option<&Image>) -> Option<Result<Interpreter, String>> {
    Some(read(&Exports::with("zend_execute", image, debug)?))
}

fn read(exports: &Exports) -> Result<Interpreter, String> {
    let version = version(exports.image).ok_or("it does not say which version it is")?;
    // PHP publishes no layout. These are from its headers.
    let (current_frame, function_length, function_instructions, function_file) = match &*version {
        "7.4" => (488, 60, 64, 136),
        "8.0" | "8.1" => (488, 68, 72, 144),
        "8.2" => (488, 80, 88, 152),
        "8.3" => (488, 76, 80, 144),
        "8.4" => (488, 96, 104, 168),
        "8.5" => (512, 96, 104, 168),
        _ => return Err(format!("the layout of PHP {version} is not known")),
    };
    let address = exports.address("execute_ex")?;
    let mut code = exports.loop_code(address)?;
    // A loop that jumps from one instruction's code to the next also jumps to compiled code.
    let body = exports
        .references(address)
        .into_iter()
        .find_map(|it| match it {
            Reference::ComputedJump { at } => Some(exports.relative(at) as u32),
            _ => None,
        });
    code.body = body.unwrap_or(0);
    let (globals, locals) = match exports.address("executor_globals_offset") {
        Ok(offset) => (offset, exports.locals("_tsrm_ls_cache")?),
        Err(_) => (exports.address("executor_globals")?, Default::default()),
    };
    Ok(Interpreter {
        globals: exports.relative(globals),
        locals,
        code,
        current_frame,
        function_length,
        function_instructions,
        function_file,
        generator_frame: if version == "7.4" { 64 } else { 56 },
        padding: 0,
    })
}

/// The first two numbers of that in the header which it adds to its answers.
fn version(image: &Image) -> Option<String> {
    const HEADER: &[u8] = b"X-Powered-By: PHP/";
    let texts = image.contents(".rodata")?;
    let rest = &texts[memmem::find(texts, HEADER)? + HEADER.len()..];
    let mut numbers = rest.split(|byte| !byte.is_ascii_digit());
    let mut next = || str::from_utf8(numbers.next()?).ok()?.parse::<u16>().ok();
    Some(format!("{}.{}", next()?, next()?))
}
