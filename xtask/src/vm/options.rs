//! The arguments of `cargo xtask vm`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::kernel::{KERNELS, Kernel, Machine};

pub struct Options {
    pub kernels: Vec<&'static Kernel>,
    /// The limit for each guest, from boot to power-off.
    pub timeout: Duration,
    pub filter: String,
    /// A shell command to run in place of the tests.
    pub exec: Option<String>,
    /// Files to copy to the guest's working folder.
    pub with: Vec<PathBuf>,
}

impl Options {
    /// The tests that match `filter`, on the usual kernels.
    pub fn tests(filter: &str) -> Self {
        Self {
            kernels: KERNELS
                .iter()
                .filter(|kernel| !kernel.usual_tests.is_empty())
                .collect(),
            timeout: Duration::from_secs(900),
            filter: filter.into(),
            exec: None,
            with: Vec::new(),
        }
    }

    pub fn kernels_of(&self, machine: Machine) -> impl Iterator<Item = &Kernel> {
        (self.kernels.iter().copied()).filter(move |kernel| kernel.machine == machine)
    }

    pub fn parse(args: &[&str]) -> Result<Self> {
        let mut options = Self::tests("");
        let mut args = args.iter().copied();
        while let Some(arg) = args.next() {
            let mut value = || args.next().with_context(|| format!("{arg} needs a value"));
            match arg {
                "--kernel" => options.kernels = vec![Kernel::named(value()?)?],
                "--exec" => options.exec = Some(value()?.into()),
                "--with" => options.with.push(value()?.into()),
                "--timeout" => {
                    let seconds = value()?.parse().context("--timeout takes whole seconds")?;
                    options.timeout = Duration::from_secs(seconds);
                }
                _ if arg.starts_with('-') || !options.filter.is_empty() => {
                    bail!("unexpected {arg}")
                }
                _ => options.filter = arg.into(),
            }
        }
        ensure!(
            options.exec.is_none() || options.filter.is_empty(),
            "--exec takes one argument: put the whole command in quotes"
        );
        Ok(options)
    }
}
