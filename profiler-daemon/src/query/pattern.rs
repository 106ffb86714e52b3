//! What `--focus`, `--ignore`, `--show` and `--hide` look for in the names of functions.
//!
//! A pattern is a regular expression. A name that is copied from a table or a graph is a pattern
//! for itself too, although names are full of characters that regular expressions give a meaning.

use std::sync::LazyLock;

use regex::{Captures, Regex, RegexBuilder};

use super::bad_query::BadQuery;
use super::builds::spellings;
use super::names::{kernel_name, name_of};
use crate::profile::{Frame, FrameKind, Line};

/// The most memory for one compiled pattern, and again for its cache.
const MAX_PATTERN_BYTES: usize = 1 << 20;
/// Parts of names that a regular expression seldom survives: `main.(*T).Run`, `operator[]`,
/// `f::{{closure}}`, `+0x1a40`.
const PARTS_OF_NAMES: [&str; 4] = ["(*", "[]", "::{", "+0x"];

/// The symbol of a C++ operator, up to where its name ends. `operator|main` has none.
static OPERATOR: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\boperator(\|[|=]?|\(\)|\[\]|\*=?|\+[+=]?|\^=?|->\*)($|[$<:|( ])";
    Regex::new(pattern).expect("the pattern is valid")
});

#[derive(Clone, Debug)]
pub struct Pattern {
    /// As it was typed.
    pub(super) text: String,
    /// `None` where the text can only be a name.
    regex: Option<Regex>,
}

impl Pattern {
    /// `what` names the pattern in an error.
    pub fn new(what: &str, text: &str) -> Result<Self, BadQuery> {
        // Nobody means `_[k]` as a class of one letter, which would find `do_kill`.
        let source = text.replace("_[k]", r"_\[k\]");
        // The `+` of `FILE+0xOFFSET` may repeat what is before it, or stand for itself.
        let source = source.replace("+0x", r"+\+?0x");
        // The `|` of `operator|` would add an empty alternative, which is found in every name.
        let source = OPERATOR.replace_all(&source, |found: &Captures| {
            format!("operator{}{}", regex::escape(&found[1]), &found[2])
        });
        let regex = match compile(what, &source) {
            _ if is_marker(text) => None,
            Err(_) if PARTS_OF_NAMES.iter().any(|part| text.contains(part)) => None,
            compiled => Some(compiled?),
        };
        let text = text.to_owned();
        Ok(Self { text, regex })
    }

    /// Matches the function of this name, and no other.
    pub fn exactly(name: &str) -> Result<Self, BadQuery> {
        let text = format!("^{}$", regex::escape(name));
        let regex = Some(compile("a function's name", &text)?);
        Ok(Self { text, regex })
    }

    /// A kernel function matches both with and without its `_[k]`.
    pub(super) fn is_in_frame(&self, frame: &Frame) -> bool {
        let is_kernel = frame.kind == FrameKind::Kernel;
        let mut names = frame.lines.iter().map(|line| &*line.function);
        names.any(|name| self.is_in(name) || (is_kernel && self.is_in(&kernel_name(name))))
            // Only on request, or `add` would be found in the digits of a build id.
            || (self.text.contains('@') && spellings(frame).any(|name| self.is_in(&name)))
    }

    /// Whether it is found in one function of a frame, in its source file, or in the name of its
    /// program or library.
    pub(super) fn matches_function_or_file(&self, frame: &Frame, line: &Line) -> bool {
        let module = frame
            .module
            .as_ref()
            .map_or("", |module| module.base_name());
        let texts = [&*line.function, &name_of(frame, line), &line.file, module];
        texts
            .iter()
            .any(|text| !text.is_empty() && self.is_in(text))
    }

    pub fn is_in(&self, name: &str) -> bool {
        name.contains(&self.text) || self.regex.as_ref().is_some_and(|it| it.is_match(name))
    }
}

/// Like `[truncated]` or `[lost: ring_full]`, which as a class of letters would match nearly all.
fn is_marker(text: &str) -> bool {
    let inside = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_: ".contains(c);
    inside.is_some_and(|word| word.len() > 2 && word.chars().all(is_plain))
}

pub(super) fn compile(what: &str, source: &str) -> Result<Regex, BadQuery> {
    let mut builder = RegexBuilder::new(source);
    builder
        .size_limit(MAX_PATTERN_BYTES)
        .dfa_size_limit(MAX_PATTERN_BYTES);
    builder.build().map_err(|error| {
        let why = match error {
            regex::Error::CompiledTooBig(_) => "it is too costly; use fewer repetitions".to_owned(),
            // The lines before the last draw the pattern again.
            error => {
                let text = error.to_string();
                let last = text.lines().last().unwrap_or_default();
                let cause = last.trim_start_matches("error: ");
                format!("{cause}; put \\ before a character that is meant as it stands")
            }
        };
        BadQuery(format!("{what}: not a usable pattern: {why}"))
    })
}
