//! PHP.

mod application;
mod layout;

use profiler_common::Place;
use profiler_common::runtimes::id;
use profiler_common::runtimes::interpreted::Part;
use profiler_common::runtimes::php::{IS_TEXT, Interpreter, TEXT_BYTES, TEXT_LENGTH, TEXT_TYPE};

use super::description::{LibraryDescription, RuntimeDescription};
use super::interpreted::command::{base_name, is_called};
use super::interpreted::{Code, Dialect, Interpreted, layout_of, relocate, to_words};
use crate::profile::{CodeKind, CodeOwner, Language, Line};

const FILE_NAMES: &[&str] = &["php", "libphp", "lsphp", "mod_php"];

pub const DESCRIPTION: RuntimeDescription = RuntimeDescription {
    library: Some(LibraryDescription {
        name: DIALECT.name,
        fix: "Use PHP 7.4 to 8.5",
        recognise: |image, debug| to_words(layout::layout(image, debug)),
        file_names: FILE_NAMES,
        functions: &["execute_ex"],
    }),
    start: Some(|resources| Box::new(Interpreted::new(&DIALECT, resources))),
    diagnose: |_, _| Vec::new(),
    classify,
    application: application::of_program,
};

const DIALECT: Dialect = Dialect {
    id: id::PHP,
    name: "PHP",
    module: "[php]",
    publish: |library, entry| {
        let mut it: Interpreter = layout_of(library).unwrap_or_default();
        relocate(
            library,
            (&mut it.code, Some(&mut it.locals)),
            &mut [&mut it.globals],
        );
        entry.php = it;
    },
    // The workers of a pool share what opcache compiles. Other generated code is that of patterns.
    generated: |mapping, image| match image.shared_code.contains(&mapping.start) {
        true => Place::SCRIPT_JIT,
        false => Place::REGEX_JIT,
    },
    open_text: |memory, address| {
        (memory.get(address, TEXT_TYPE)).filter(|kind: &u32| kind & 15 == IS_TEXT)?;
        Some((
            address.checked_add(TEXT_BYTES.into())?,
            memory.get(address, TEXT_LENGTH)?,
        ))
    },
    names,
    line: |code, position| code.first_line.checked_add(position),
};

/// Code outside any function is named after its file.
fn names(code: &Code) -> (String, String) {
    let [file, class, name] = [Part::File, Part::Owner, Part::Name].map(|part| code.text(part));
    let function = match &*name {
        "" => base_name(&file).to_owned(),
        // From 8.4 on, the name of a closure says where it is.
        _ if class.is_empty() || name.starts_with("{closure:") => name,
        // That of an older one has its namespace.
        _ => format!("{class}::{}", name.rsplit('\\').next().unwrap_or_default()),
    };
    (function, file)
}

fn classify(module: &str, line: &Line) -> Option<CodeKind> {
    if module != DIALECT.module {
        let name = base_name(module);
        let is_own = ["php", "php-fpm", "php-cgi", "php-zts", "lsphp"]
            .iter()
            .any(|it| is_called(name, it))
            || ["libphp", "mod_php"].iter().any(|it| name.starts_with(it));
        let is_own = is_own || module.ends_with("/opcache.so");
        return is_own.then_some(CodeKind::new(Language::NATIVE, CodeOwner::Runtime));
    }
    let owner = match &*line.file {
        "" => CodeOwner::Runtime,
        file if file.contains("/vendor/") || file.contains("/share/php/") => CodeOwner::Library,
        _ => CodeOwner::Application,
    };
    Some(CodeKind::new(Language("php"), owner))
}
