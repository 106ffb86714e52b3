//! Finds the function of a uprobe. The file is parsed by an inspector, like any other.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::BadSource;
use super::nearest::among;
use crate::inspect::{Found, Inspector, Source};
use crate::kernel::plan::Kind;

pub fn find(path: &str, function: &str) -> Result<Kind> {
    let file = open(path).map_err(|error| BadSource(format!("cannot open {path}: {error}")))?;
    let source = Source {
        id: 0,
        file: Arc::new(file),
        path: Path::new(path).canonicalize()?.into(),
        root: None,
    };
    match Inspector::new(None).find(&source, function) {
        Ok(Found::At(offsets)) => Ok(Kind::Uprobes(source.file, offsets)),
        Ok(Found::Missing { nearest }) => {
            let nearest = nearest.iter().map(String::as_str);
            bail!(among(
                "function",
                function,
                nearest,
                &format!(" (in {path})")
            ))
        }
        Err(error) => bail!(BadSource(format!(
            "cannot probe {function:?} in {path}: {error:#}"
        ))),
    }
}

/// Opening a device or a pipe could have effects, or never end.
fn open(path: &str) -> io::Result<File> {
    if !std::fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK).open(path)
}
