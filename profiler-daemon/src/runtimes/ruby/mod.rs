//! CRuby.

mod application;
mod layout;
mod lines;

use profiler_common::Place;
use profiler_common::runtimes::id;
use profiler_common::runtimes::interpreted::Part;
use profiler_common::runtimes::ruby::{Interpreter, OF_SINGLETON};

use super::description::{LibraryDescription, RuntimeDescription};
use super::interpreted::command::{base_name, is_called};
use super::interpreted::{Code, Dialect, Interpreted, layout_of, relocate, to_words};
use crate::profile::{CodeKind, CodeOwner, Language, Line};

const FILE_NAMES: &[&str] = &["ruby", "libruby"];

pub const DESCRIPTION: RuntimeDescription = RuntimeDescription {
    library: Some(LibraryDescription {
        name: DIALECT.name,
        fix: "Use CRuby 3.1 to 4.0",
        recognise: |image, debug| to_words(layout::layout(image, debug)),
        file_names: FILE_NAMES,
        functions: &["rb_vm_exec"],
    }),
    start: Some(|resources| Box::new(Interpreted::new(&DIALECT, resources))),
    diagnose: |_, _| Vec::new(),
    classify,
    application: |program| is_called(program, "ruby").then_some(application::name),
};

const DIALECT: Dialect = Dialect {
    id: id::RUBY,
    name: "Ruby",
    module: "[ruby]",
    publish: |library, entry| {
        let mut it: Interpreter = layout_of(library).unwrap_or_default();
        relocate(
            library,
            (&mut it.code, Some(&mut it.locals)),
            &mut [&mut it.ids],
        );
        entry.ruby = it;
    },
    generated: |_, _| Place::SCRIPT_JIT,
    open_text: |_, _| None,
    names,
    line: |code, position| {
        lines::line_of(code.part(Part::Lines), code.part(Part::Positions), position)
    },
};

fn names(code: &Code) -> (String, String) {
    let separator = if code.form(Part::Owner) == OF_SINGLETON {
        '.'
    } else {
        '#'
    };
    let function = qualify(&code.text(Part::Name), &code.text(Part::Owner), separator);
    (function, code.text(Part::File))
}

/// As Ruby's own backtraces have it from 3.4 on: `block in Cart#total`.
fn qualify(label: &str, owner: &str, separator: char) -> String {
    let (prefix, method) = label.split_at(label.rfind(" in ").map_or(0, |at| at + 4));
    // Unlike an operator, `<main>` or `<class:Cart>` is no method.
    let is_method = !(method.starts_with('<') && method.contains(char::is_alphabetic));
    let is_constant = |name: &str| {
        name.starts_with(char::is_uppercase)
            && name.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    match is_method && !method.is_empty() && owner.split("::").all(is_constant) {
        true => format!("{prefix}{owner}{separator}{method}"),
        false => label.to_owned(),
    }
}

fn classify(module: &str, line: &Line) -> Option<CodeKind> {
    let is_library = |path: &str| {
        ["/gems/", "/vendor/", "/vendor_ruby/", "/site_ruby/"]
            .iter()
            .any(|it| path.contains(it))
    };
    if module != DIALECT.module {
        let name = base_name(module);
        let is_own = is_called(name, "ruby") || name.starts_with("libruby");
        return is_own.then_some(CodeKind::new(Language::NATIVE, CodeOwner::Runtime));
    }
    let owner = match &*line.file {
        file if is_library(file) => CodeOwner::Library,
        file if file.is_empty() || file.starts_with("<internal:") => CodeOwner::Runtime,
        file if file.contains("/lib/ruby/") || file.contains("/share/ruby") => CodeOwner::Runtime,
        _ => CodeOwner::Application,
    };
    Some(CodeKind::new(Language("ruby"), owner))
}

#[test]
fn only_a_method_of_a_named_class_is_qualified() {
    for (label, owner, expected) in [
        ("total", "Shop::Cart", "Shop::Cart#total"),
        (
            "block (2 levels) in <=>",
            "Cart",
            "block (2 levels) in Cart#<=>",
        ),
        ("block in <class:Cart>", "Cart", "block in <class:Cart>"),
        ("total", "#<Class:0x00007f>::Cart", "total"),
        ("total", "", "total"),
        ("", "Cart", ""),
    ] {
        assert_eq!(qualify(label, owner, '#'), expected);
    }
}
