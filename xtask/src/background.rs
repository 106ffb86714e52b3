//! A [chore](crate::chores), run on CPU time that nothing else wants. Its output is shown when it ends.

use std::env;
use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::failures;

/// If it is dropped unfinished, the chore is killed, and the command that it was running goes on to
/// its end.
pub struct Background {
    name: &'static str,
    child: Child,
    output: File,
}

impl Background {
    pub fn start(name: &'static str) -> Result<Self> {
        let output = tempfile::tempfile()?;
        let child = Command::new("chrt")
            .args(["--idle", "0"])
            .arg(env::current_exe()?)
            .args(["chore", name])
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .spawn()
            .context("cannot start chrt")?;
        Ok(Self {
            name,
            child,
            output,
        })
    }

    pub fn finish(mut self) -> Result<()> {
        let status = self.child.wait()?;
        let mut output = Vec::new();
        self.output.rewind()?;
        self.output.read_to_end(&mut output)?;
        let output = String::from_utf8_lossy(&output);
        eprint!("{output}");
        let ending = failures::last_lines(&output);
        ensure!(
            status.success(),
            "the chore `{}` failed:{ending}",
            self.name
        );
        Ok(())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Both do nothing once it has been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
