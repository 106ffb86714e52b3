//! One place in the code, with its names.

use std::sync::Arc;

/// A file of code, or what stands for one: the kernel, a kernel module, the vDSO.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Module {
    /// The path as the process saw it, or a name in brackets such as `[kernel]`.
    pub path: Arc<str>,
    /// In lower-case hex; empty where there is none.
    pub build_id: Arc<str>,
}

impl Module {
    /// The path for native code that another tool's file shows among a runtime's frames.
    pub const SOME_LIBRARY: &str = "[library]";

    /// One without a build id.
    pub fn named(path: impl Into<Arc<str>>) -> Self {
        Self {
            path: path.into(),
            build_id: Arc::default(),
        }
    }

    pub fn base_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// A function, and the position within it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    /// Demangled. It comes from a profiled file, so it may hold any character.
    pub function: Arc<str>,
    /// The source file; empty where unknown.
    pub file: Arc<str>,
    /// 0 where unknown.
    pub line: u32,
    /// Where the function is declared; 0 where unknown. Only Go's frames have it, for its compiler
    /// finds a call by the difference between the two lines.
    pub start_line: u32,
}

impl Line {
    /// A function of which only the name is known.
    pub fn function(name: impl Into<Arc<str>>) -> Self {
        Self {
            function: name.into(),
            file: Arc::default(),
            line: 0,
            start_line: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    User,
    /// Text formats append `_[k]` to its name.
    Kernel,
    /// Not code, but a statement about the stack: `[truncated]`, `[lost: REASON]`.
    Marker,
}

/// One machine frame, which holds several functions where some were inlined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    pub module: Option<Arc<Module>>,
    /// The offset in the module's file; for a caller, of the last byte of its call. Never a
    /// run-time address, so that a profile gives no layout away.
    pub offset: u64,
    /// The real function first, then what was inlined into it, outer to inner. Never empty:
    /// an unnamed frame has one line, called `FILE+0xOFFSET`.
    pub lines: Box<[Line]>,
}

/// The two parts of `FILE+0xOFFSET`.
pub fn unnamed_parts(name: &str) -> Option<(&str, &str)> {
    let parts = name.rsplit_once("+0x");
    parts.filter(|(_, offset)| u64::from_str_radix(offset, 16).is_ok())
}

impl Frame {
    /// The two parts of `FILE+0xOFFSET`, if its function has no name.
    pub fn unnamed(&self) -> Option<(&str, &str)> {
        unnamed_parts(&self.lines.first()?.function).filter(|_| self.kind == FrameKind::User)
    }

    /// The same frame, with another name for its real function.
    #[must_use]
    pub fn renamed(&self, function: Arc<str>) -> Self {
        let mut frame = self.clone();
        frame.lines[0].function = function;
        frame
    }

    /// The same functions, with their module and files but no offset or lines.
    #[must_use]
    pub fn without_position(&self) -> Self {
        let function = |line: &Line| Line {
            file: line.file.clone(),
            ..Line::function(line.function.clone())
        };
        Self {
            kind: self.kind,
            module: self.module.clone(),
            offset: 0,
            lines: self.lines.iter().map(function).collect(),
        }
    }

    /// Of code that a runtime has generated or interprets, which is at no offset of any file.
    pub fn of_runtime(module: Arc<Module>, lines: impl Into<Box<[Line]>>) -> Self {
        Self {
            kind: FrameKind::User,
            module: Some(module),
            offset: 0,
            lines: lines.into(),
        }
    }

    /// The root of a stack whose walk stopped early.
    pub fn truncated() -> Self {
        Self::marker("[truncated]")
    }

    /// The one frame that stands for samples lost for this reason.
    pub fn lost(reason: &str) -> Self {
        Self::marker(&format!("[lost: {reason}]"))
    }

    pub fn marker(name: &str) -> Self {
        Self {
            kind: FrameKind::Marker,
            module: None,
            offset: 0,
            lines: [Line::function(name)].into(),
        }
    }
}
