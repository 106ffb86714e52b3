//! Where a profile is written, and in which format.
//!
//! A file is replaced whole or not at all, but for one of lines, which grows as they come. Most
//! ways to fail show before any work is done.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::exit::{BadSetting, unless_reader_left};
use crate::export::Format;

/// Reads `--format` for [`OutputFile::new`], which explains the one that this does not offer.
pub fn formats_of_sums() -> impl TypedValueParser<Value = Format> {
    let offer = |it: &Format| Some(it.to_possible_value()?.hide(*it == Format::Jsonl));
    let offered = PossibleValuesParser::new(Format::value_variants().iter().filter_map(offer));
    offered.try_map(|name| Format::from_str(&name, false))
}

#[derive(Clone)]
pub struct OutputFile {
    pub format: Format,
    path: PathBuf,
    target: OutputKind,
}

#[derive(Clone, Copy)]
enum OutputKind {
    Stdout,
    /// A device, a pipe or a link, which must be written through and not replaced.
    InPlace,
    File,
}

impl OutputFile {
    /// For sums of samples, which is all that history has.
    pub fn new(path: &Path, format: Option<Format>) -> Result<Self> {
        let output = Self::offering(path, format, |offered| offered != Format::Jsonl)?;
        if output.format == Format::Jsonl {
            let why = "jsonl has single samples, which only `profiler record` keeps";
            bail!(BadSetting(why.to_owned()));
        }
        Ok(output)
    }

    pub fn of_capture(path: &Path, format: Option<Format>) -> Result<Self> {
        Self::offering(path, format, |_| true)
    }

    /// Checks that the path (`-` for stdout) can be written, and leaves nothing behind. The format
    /// is the one given, else the extension's, else on stdout folded stacks.
    fn offering(path: &Path, format: Option<Format>, offers: fn(Format) -> bool) -> Result<Self> {
        let target = match fs::symlink_metadata(path) {
            _ if path == Path::new("-") => OutputKind::Stdout,
            _ if path.is_dir() => bail!(BadSetting(format!(
                "{} is a directory; name a file in it",
                path.display()
            ))),
            Ok(found) if !found.is_file() => OutputKind::InPlace,
            _ => OutputKind::File,
        };
        let implied = match target {
            OutputKind::Stdout => Some(Format::Folded),
            _ => Format::of(path),
        };
        let Some(format) = format.or(implied) else {
            let offered = Format::value_variants().iter().filter(|&&it| offers(it));
            let known = Vec::from_iter(offered.flat_map(|it| it.extensions()).copied());
            bail!(BadSetting(format!(
                "cannot tell the format of {}; end its name in one of {}, or give --format",
                path.display(),
                known.join(" ")
            )));
        };
        match target {
            OutputKind::Stdout if format == Format::Pprof && io::stdout().is_terminal() => bail!(
                BadSetting("pprof is binary; redirect stdout, or give -o a file".to_owned())
            ),
            OutputKind::File => {
                drop(PendingFile::beside(path).with_context(|| cannot_write(path))?)
            }
            _ => {}
        }
        Ok(Self {
            format,
            path: path.to_owned(),
            target,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_stdout(&self) -> bool {
        matches!(self.target, OutputKind::Stdout)
    }

    /// Tells the user which file has been written.
    pub fn announce(&self) {
        if !self.is_stdout() {
            let _ = writeln!(io::stderr(), "Wrote {}", self.path.display());
        }
    }

    /// Keeps what `fill` writes only if it succeeds.
    pub fn write_with(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let write = || {
            let mut out = self.begin()?;
            fill(&mut out)?;
            Ok(out.finish()?)
        };
        self.explain(write())
    }

    pub fn begin(&self) -> io::Result<Writing> {
        let (out, pending): (Box<dyn Write + Send>, _) = match self.target {
            OutputKind::Stdout => (Box::new(io::stdout()), None),
            OutputKind::File if self.format != Format::Jsonl => {
                let pending = PendingFile::beside(&self.path)?;
                (Box::new(pending.file.try_clone()?), Some(pending))
            }
            _ => (Box::new(File::create(&self.path)?), None),
        };
        let out = BufWriter::new(out);
        Ok(Writing { out, pending })
    }

    /// Names the path in an error, and forgives a reader of stdout who has had enough.
    pub fn explain(&self, written: Result<()>) -> Result<()> {
        let written = match self.target {
            OutputKind::Stdout => unless_reader_left(written),
            _ => written,
        };
        written.with_context(|| cannot_write(&self.path))
    }
}

/// An output in the making.
pub struct Writing {
    out: BufWriter<Box<dyn Write + Send>>,
    pending: Option<PendingFile>,
}

impl Writing {
    pub fn finish(mut self) -> io::Result<()> {
        self.out.flush()?;
        self.pending.map_or(Ok(()), PendingFile::replace)
    }
}

impl Write for Writing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// A new file that takes another's place once it is complete, and is otherwise removed.
struct PendingFile {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl PendingFile {
    fn beside(target: &Path) -> io::Result<Self> {
        let unique = jiff::Timestamp::now().subsec_nanosecond();
        let path = target.with_file_name(format!(".profiler-{}-{unique}", process::id()));
        let (file, target) = (File::create_new(&path)?, target.to_owned());
        let pending = Self { file, path, target };
        if let Ok(replaced) = fs::metadata(&pending.target) {
            pending.file.set_permissions(replaced.permissions())?;
        }
        Ok(pending)
    }

    fn replace(self) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, &self.target)
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        // After the rename there is nothing to remove.
        let _ = fs::remove_file(&self.path);
    }
}
