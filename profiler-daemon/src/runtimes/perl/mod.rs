//! Perl.

mod layout;

use profiler_common::Place;
use profiler_common::runtimes::id;
use profiler_common::runtimes::interpreted::Part;
use profiler_common::runtimes::perl::Interpreter;

use super::description::{LibraryDescription, RuntimeDescription};
use super::interpreted::command::{Syntax, base_name, is_called};
use super::interpreted::{Code, Dialect, Interpreted, layout_of, relocate, to_words};
use super::services::Command;
use crate::profile::{CodeKind, CodeOwner, Language, Line};

const FILE_NAMES: &[&str] = &["perl", "libperl"];
const SYNTAX: Syntax = Syntax {
    code: "eE",
    valued: "I",
    script: "",
    attached: ":=CDFMimx",
    switches: &[],
};
/// Where Perl's own modules are, and where those of others are, on the usual systems.
const STANDARD_FOLDERS: [&str; 5] = [
    "/perl/5.",
    "/perl-base/",
    "/core_perl/",
    "/perl5/5.",
    "/lib64/perl5/",
];
const LIBRARY_FOLDERS: [&str; 5] = [
    "/site_perl/",
    "/vendor_perl/",
    "/local/lib/",
    "/local/share/",
    "/share/perl5/",
];

pub const DESCRIPTION: RuntimeDescription = RuntimeDescription {
    library: Some(LibraryDescription {
        name: DIALECT.name,
        fix: "Use Perl 5.26 to 5.44",
        recognise: |image, debug| to_words(layout::layout(image, debug)),
        file_names: FILE_NAMES,
        functions: &["Perl_runops_standard"],
    }),
    start: Some(|resources| Box::new(Interpreted::new(&DIALECT, resources))),
    diagnose: |_, _| Vec::new(),
    classify,
    application: |program| is_called(program, "perl").then_some(|_, command| application(command)),
};

const DIALECT: Dialect = Dialect {
    id: id::PERL,
    name: "Perl",
    module: "[perl]",
    publish: |library, entry| {
        let mut it: Interpreter = layout_of(library).unwrap_or_default();
        let addresses: &mut [_] = match it.main {
            0 => &mut [&mut it.statement, &mut it.contexts],
            _ => &mut [&mut it.main],
        };
        relocate(library, (&mut it.code, Some(&mut it.locals)), addresses);
        entry.perl = it;
    },
    generated: |_, _| Place::ANONYMOUS,
    open_text: |_, _| None,
    names,
    line: |code, position| code.first_line.checked_add(position),
};

/// Code outside any sub is named after its file.
fn names(code: &Code) -> (String, String) {
    let [file, package, name] =
        [Part::File, Part::Owner, Part::Name].map(|part| text(code.part(part)));
    // Each `eval` of a string has a number of its own.
    let file = if file.starts_with("(eval ") {
        "(eval)".to_owned()
    } else {
        file
    };
    let function = match (&*package, &*name) {
        (_, "") => base_name(&file).to_owned(),
        ("", _) => name,
        _ => format!("{package}::{name}"),
    };
    (function, file)
}

/// Perl keeps a name in Latin-1 if it can, and otherwise in UTF-8.
fn text(bytes: &[u8]) -> String {
    let latin_1 = |_| bytes.iter().map(|&byte| char::from(byte)).collect();
    str::from_utf8(bytes).map_or_else(latin_1, str::to_owned)
}

/// A script that sets `$0` has overwritten its command line.
fn application(command: &Command) -> Option<String> {
    let (first, rest) = command.words.split_first()?;
    let is_perl = is_called(command.program, "perl") && is_called(base_name(first), "perl");
    SYNTAX.script(rest).filter(|_| is_perl).map(str::to_owned)
}

fn classify(module: &str, line: &Line) -> Option<CodeKind> {
    if module != DIALECT.module {
        let name = base_name(module);
        let is_own = is_called(name, "perl") || name.starts_with("libperl.");
        return is_own.then_some(CodeKind::new(Language::NATIVE, CodeOwner::Runtime));
    }
    let is_in = |folders: &[&str]| folders.iter().any(|it| line.file.contains(it));
    let is_of_image = line.file.starts_with("/usr/local/lib/perl5/5.");
    let owner = if !is_of_image && (is_in(&LIBRARY_FOLDERS) || line.file.contains("-gnu/perl5/")) {
        CodeOwner::Library
    } else if is_in(&STANDARD_FOLDERS) {
        CodeOwner::Runtime
    } else {
        CodeOwner::Application
    };
    Some(CodeKind::new(Language("perl"), owner))
}

#[test]
fn the_script_is_named_and_never_the_value_of_an_option() {
    for (command, expected) in [
        (
            "/usr/bin/perl|-wT|-I|secret|-MStrict=e|/srv/report.pl|secret",
            "report.pl",
        ),
        ("perl|-lane|login('secret')|secret", ""),
        ("perl|-de|a/secret", ""),
        ("secret worker|secret", ""),
    ] {
        let (program, words) = ("perl5.36.0", &Vec::from_iter(command.split('|')));
        assert_eq!(
            application(&Command { program, words }).unwrap_or_default(),
            expected
        );
    }
}
