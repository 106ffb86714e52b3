//! CPython.

mod application;
mod layout;
mod lines;

use profiler_common::Place;
use profiler_common::runtimes::id;
use profiler_common::runtimes::interpreted::Part;
use profiler_common::runtimes::python::Interpreter;

use super::description::{LibraryDescription, RuntimeDescription};
use super::interpreted::command::base_name;
use super::interpreted::{Code, Dialect, Interpreted, layout_of, relocate, to_words};
use crate::profile::{CodeKind, CodeOwner, Language, Line};

const FILE_NAMES: &[&str] = &["python", "libpython", "platform-python"];

pub const DESCRIPTION: RuntimeDescription = RuntimeDescription {
    library: Some(LibraryDescription {
        name: DIALECT.name,
        fix: "Use a release of CPython 3.8 to 3.15",
        recognise: |image, debug| to_words(layout::layout(image, debug)),
        file_names: FILE_NAMES,
        functions: &["_PyEval_EvalFrameDefault"],
    }),
    start: Some(|resources| Box::new(Interpreted::new(&DIALECT, resources))),
    diagnose: |_, _| Vec::new(),
    classify,
    application: |program| application::is_python(program).then_some(application::name),
};

const DIALECT: Dialect = Dialect {
    id: id::PYTHON,
    name: "Python",
    module: "[python]",
    publish: |library, entry| {
        let mut it: Interpreter = layout_of(library).unwrap_or_default();
        relocate(library, (&mut it.code, None), &mut [&mut it.first]);
        entry.python = it;
    },
    generated: |_, _| Place::ANONYMOUS,
    open_text: |_, _| None,
    names: |code| (text(code, Part::Name), text(code, Part::File)),
    line: |code, instruction| {
        let line_of = match code.form(Part::Lines) {
            ..=9 => lines::in_steps,
            10 => lines::in_ranges,
            _ => lines::in_locations,
        };
        line_of(code.part(Part::Lines), code.first_line, instruction)
    },
};

/// Python keeps a text as code points of one size, which is its form. That of a table is the version.
fn text(code: &Code, part: Part) -> String {
    let point = |bytes: &[u8]| (bytes.iter().rev()).fold(0, |sum, &it| sum << 8 | u32::from(it));
    let points = code
        .part(part)
        .chunks_exact(code.form(part).clamp(1, 4) as usize);
    let character = |it| char::from_u32(point(it)).unwrap_or(char::REPLACEMENT_CHARACTER);
    points.map(character).collect()
}

fn classify(module: &str, line: &Line) -> Option<CodeKind> {
    if module != DIALECT.module {
        let name = base_name(module);
        let is_own = application::is_python(name) || name.starts_with("libpython");
        let is_own = is_own || module.contains("/lib-dynload/");
        return is_own.then_some(CodeKind::new(Language::NATIVE, CodeOwner::Runtime));
    }
    let owner = match &*line.file {
        file if file.contains("/site-packages/") || file.contains("/dist-packages/") => {
            CodeOwner::Library
        }
        file if file.contains("/lib/python3") || file.contains("/lib64/python3") => {
            CodeOwner::Runtime
        }
        file if file.starts_with("<frozen ") => CodeOwner::Runtime,
        _ => CodeOwner::Application,
    };
    Some(CodeKind::new(Language("python"), owner))
}
