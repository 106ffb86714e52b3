//! The outputs of one format, written as one. One that fails does not keep the others from being
//! written.

use std::io::{self, Write};

use anyhow::Result;
use clap::ValueEnum;

use crate::cli::output::{OutputFile, Writing};
use crate::export::Format;

pub struct FormatFiles {
    pub format: Format,
    /// Each is opened by the first write, so a capture that does not start touches none.
    files: Vec<(OutputFile, Option<io::Result<Writing>>)>,
}

impl FormatFiles {
    /// One for each format among the outputs.
    pub fn by_format(outputs: &[OutputFile]) -> Vec<Self> {
        let of = |&format: &Format| {
            let alike = outputs.iter().filter(|output| output.format == format);
            let files = Vec::from_iter(alike.map(|output| (output.clone(), None)));
            (!files.is_empty()).then_some(Self { format, files })
        };
        Format::value_variants().iter().filter_map(of).collect()
    }

    /// Fails once all have failed. [`Self::finish`] says how.
    fn each(&mut self, act: impl Fn(&mut Writing) -> io::Result<()>) -> io::Result<()> {
        let mut outcome = Err(io::Error::other("no output is left"));
        for (output, file) in &mut self.files {
            let file = file.get_or_insert_with(|| output.begin());
            match file.as_mut().map(&act) {
                Ok(Ok(())) => outcome = Ok(()),
                Ok(Err(error)) => *file = Err(error),
                Err(_) => {}
            }
        }
        outcome
    }

    /// Puts the files in their places, unless what was to fill them failed.
    pub fn finish(mut self, filled: io::Result<()>) -> Result<()> {
        if self.each(Writing::flush).is_ok() {
            filled?;
        }
        let finish = |(output, file): (OutputFile, Option<io::Result<Writing>>)| {
            let file = file.unwrap_or_else(|| output.begin());
            output.explain(file.and_then(Writing::finish).map_err(Into::into))?;
            output.announce();
            Ok(())
        };
        let finished: Vec<_> = self.files.into_iter().map(finish).collect();
        finished.into_iter().collect()
    }
}

impl Write for FormatFiles {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.each(|file| file.write_all(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.each(Writing::flush)
    }
}
