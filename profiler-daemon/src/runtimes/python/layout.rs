//! Finds CPython in a program or a library, and how its structures are laid out. It runs in the inspector.

use profiler_common::runtimes::interpreted::Object;
use profiler_common::runtimes::python::{FRAME_BYTES, Interpreter};

use crate::inspect::{Image, number, table};
use crate::runtimes::interpreted::Exports;

/// Before 3.11 no symbol has the version. Each of these functions came with one.
const FIRST_EXPORTED: [(&str, u32); 3] = [
    ("PyIter_Send", 10),
    ("PyCMethod_New", 9),
    ("PyCode_NewWithPosOnlyArgs", 8),
];

/// Nothing if the file has no CPython. The error says why the one that it has cannot be read.
pub fn layout(image: &Image, debug: Option<&Image>) -> Option<Result<Interpreter, String>> {
    const FUNCTION: &str = "PyEval_EvalCode";
    // Most files have no interpreter, and some of those have a huge `.symtab`.
    let unexported = || {
        let holder = image.section(".PyRuntime").and(table::holder(image, debug));
        Some(Exports { image, holder })
            .filter(|it| holder.is_some() && it.symbol(FUNCTION).is_some())
    };
    Some(read(
        &Exports::with(FUNCTION, image, debug).or_else(unexported)?,
    ))
}

fn read(exports: &Exports) -> Result<Interpreter, String> {
    let minor = minor_version(exports)?;
    let unknown = || format!("the layout of Python 3.{minor} is not known");
    let runtime = exports.address("_PyRuntime")?;
    let mut layout = match minor {
        8..=12 => from_headers(minor),
        13..=15 => published(minor, exports.contents(runtime).ok_or_else(unknown)?)?,
        _ => return Err(unknown()),
    };
    layout.first = exports.relative(runtime.wrapping_add(layout.first));
    if minor < 11 {
        layout.code = exports.loop_code(exports.address("_PyEval_EvalFrameDefault")?)?;
    }
    Some(layout).filter(fits).ok_or_else(unknown)
}

fn minor_version(exports: &Exports) -> Result<u32, String> {
    const RELEASE_CANDIDATE: u8 = 0xc0;
    let version = exports.symbol("Py_Version");
    match version.and_then(|it| exports.contents(it.address)?.first_chunk()) {
        Some(&[level, _, minor, 3]) if level & 0xf0 >= RELEASE_CANDIDATE => Ok(minor.into()),
        Some(&[_, _, minor, 3]) => Err(format!("it is an alpha or a beta of 3.{minor}")),
        Some(&[_, _, minor, major]) => Err(format!("it is Python {major}.{minor}")),
        None => {
            let newest = FIRST_EXPORTED
                .iter()
                .find(|it| exports.symbol(it.0).is_some());
            Ok(newest.ok_or("it is older than 3.8")?.1)
        }
    }
}

fn from_headers(minor: u32) -> Interpreter {
    match minor {
        ..=10 => Interpreter {
            first: 32,
            minor,
            next_interpreter: 0,
            first_thread: 8,
            next_thread: 8,
            thread_id: 176,
            thread_frame: 24,
            frame_bytes: FRAME_BYTES,
            frame_code: 32,
            frame_previous: 24,
            frame_instruction: if minor == 10 { 96 } else { 104 },
            code_first_line: 40,
            code_file: 104,
            code_name: 112,
            code_bytes: 176,
            text_ascii: 48,
            text_kind_bit: 2,
            ..Interpreter::default()
        },
        11 => Interpreter {
            first: 40,
            minor,
            first_thread: 16,
            thread_id: 152,
            thread_frame: 56,
            frame_bytes: 80,
            frame_previous: 48,
            frame_instruction: 56,
            frame_owner: 69,
            code_first_line: 72,
            code_file: 112,
            code_name: 128,
            code_bytes: 184,
            ..from_headers(10)
        },
        _ => Interpreter {
            minor,
            first_thread: 72,
            thread_id: 136,
            frame_code: 0,
            frame_previous: 8,
            frame_owner: 70,
            code_first_line: 68,
            code_bytes: 192,
            text_ascii: 40,
            ..from_headers(11)
        },
    }
}

/// From 3.13 on, `_PyRuntime` starts with a table of offsets for debuggers.
fn published(minor: u32, table: &[u8]) -> Result<Interpreter, String> {
    // Where its parts for a thread, a frame and a code object start, and the thread's id.
    let (thread, thread_id, frame, code) = match minor {
        13 => (168, 192, 232, 280),
        14 => (192, 216, 256, 320),
        _ => (192, 240, 320, 384),
    };
    let at = |place: usize| {
        table
            .get(place..place + 8)
            .map_or(u32::MAX, |it| number(it) as u32)
    };
    let (usual, is_free_threaded) = (from_headers(minor), at(16) == 1);
    let object_shift = if is_free_threaded { 16 } else { 0 };
    let (code_file, code_name) = (
        usual.code_file + object_shift,
        usual.code_name + object_shift,
    );
    let fixed = [frame + 16, code, code + 16, code + 24].map(at);
    if !table.starts_with(b"xdebugpy")
        || fixed != [usual.frame_instruction, code_file, code_name, code_name + 8]
    {
        return Err(format!("it is not laid out as Python 3.{minor} usually is"));
    }
    let has_copies = is_free_threaded && minor >= 14;
    Ok(Interpreter {
        first: at(40).into(),
        object_shift,
        next_interpreter: at(64),
        first_thread: at(72),
        next_thread: at(thread),
        thread_id: at(thread_id),
        thread_frame: at(thread + 16),
        frame_previous: at(frame),
        frame_code: at(frame + 8),
        frame_owner: at(frame + 32),
        frame_copy: if has_copies { at(frame + 48) } else { 0 },
        code_copies: if has_copies { at(code + 72) } else { 0 },
        code_first_line: at(code + 32),
        code_file,
        code_name,
        code_bytes: at(code + 64),
        text_ascii: usual.text_ascii + object_shift,
        text_kind_bit: if has_copies { 8 } else { 2 },
        ..usual
    })
}

/// Whether each field lies within what the BPF programs read of its structure.
fn fits(it: &Interpreter) -> bool {
    let of_frame = [
        it.frame_code,
        it.frame_previous,
        it.frame_owner,
        it.frame_copy,
    ];
    let of_code = [it.code_first_line, it.code_name + 8, it.code_copies];
    it.next_thread.max(it.thread_frame) < it.thread_id
        && it.thread_id < Object::BYTES
        && of_frame.iter().all(|&field| field < it.frame_bytes)
        && of_code.iter().all(|&field| field < it.code_bytes)
        && it.code_bytes <= Object::BYTES
}
