//! Tells Node's own code and that of packages from the application's, by file.

use crate::profile::{CodeKind, CodeOwner, Language, Line};

pub const MODULE: &str = "[javascript]";

/// Whether a file of this name is Node itself.
pub fn is_node(name: &str) -> bool {
    matches!(name, "node" | "nodejs") || name.starts_with("libnode.so")
}

pub fn classify(module: &str, line: &Line) -> Option<CodeKind> {
    if module != MODULE {
        let name = module.rsplit('/').next()?;
        let owner = if is_node(name) {
            CodeOwner::Runtime
        } else if module.contains("/node_modules/") {
            CodeOwner::Library
        } else {
            return None;
        };
        return Some(CodeKind::new(Language::NATIVE, owner));
    }
    let owner = match &*line.file {
        file if file.contains("/node_modules/") => CodeOwner::Library,
        file if file.starts_with("node:") => CodeOwner::Runtime,
        // Regular expressions and WebAssembly have no file either.
        _ => CodeOwner::Application,
    };
    Some(CodeKind::new(Language("javascript"), owner))
}
