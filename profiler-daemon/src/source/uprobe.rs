//! Finds the function of a uprobe. The file is parsed by an inspector, like any other.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::BadSource;
use super::nearest::among;
use crate::handle;
use crate::handle::MappedFile;
use crate::inspect::{Found, Inspector};
use crate::kernel::plan::Kind;

pub fn find(path: &str, function: &str) -> Result<Kind> {
    let file = handle::at(path).and_then(handle::open_if_regular);
    let file = file.map_err(|error| BadSource(format!("cannot open {path}: {error}")))?;
    let source = MappedFile {
        id: 0,
        file: Arc::new(file),
        path: Path::new(path).canonicalize()?.into(),
        root: None,
    };
    match Inspector::new(None).find(&source, function) {
        Ok(Found::At(offsets)) => Ok(Kind::Uprobes(source.file, offsets)),
        Ok(Found::Missing { nearest }) => {
            let nearest = nearest.iter().map(String::as_str);
            let place = format!(" (in {path})");
            bail!(among("function", function, nearest, &place))
        }
        Err(error) => bail!(BadSource(format!(
            "cannot probe {function:?} in {path}: {error:#}"
        ))),
    }
}
