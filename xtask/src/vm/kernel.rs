//! The guests' kernels: Debian's builds, which have BTF and boot without modules.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::tools::apt;

pub struct Kernel {
    pub version: &'static str,
    pub machine: Machine,
    /// The tests that run on it unless a kernel or a test is chosen. Emulation is too slow for all
    /// on each, so those that no architecture or release bears on run once.
    pub usual_tests: &'static [&'static str],
    /// Whether its one CPU counts cycles and instructions. It then runs tests/pmu, not tests/guest.
    pub counts: bool,
    metapackage: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Machine {
    X86_64,
    Arm64,
}

pub const KERNELS: &[Kernel] = &[
    Kernel {
        version: "6.1",
        machine: Machine::X86_64,
        usual_tests: &[
            "cgroup::",
            "kernel_names::",
            "sources::",
            "walk::",
            "whole_host::",
        ],
        counts: false,
        metapackage: "linux-image-cloud-amd64",
    },
    Kernel {
        version: "6.12",
        machine: Machine::X86_64,
        usual_tests: &[""],
        counts: false,
        metapackage: "linux-image-6.12-cloud-amd64",
    },
    // Its pages are of 16 KiB.
    Kernel {
        version: "6.12-arm64",
        machine: Machine::Arm64,
        usual_tests: &[
            "arm64::",
            "kernel_names::a_module",
            "sources::",
            "walk::a_daemon",
        ],
        counts: false,
        metapackage: "linux-image-6.12-arm64-16k",
    },
    Kernel {
        version: "6.12-pmu",
        machine: Machine::Arm64,
        usual_tests: &[""],
        counts: true,
        metapackage: "linux-image-6.12-arm64-16k",
    },
    Kernel {
        version: "6.1-arm64",
        machine: Machine::Arm64,
        usual_tests: &[],
        counts: false,
        metapackage: "linux-image-cloud-arm64",
    },
];

/// The modules that a guest can load, as (folder, name). `wp512` is a slow hash with no
/// dependencies, and the other two let a program call it through an `AF_ALG` socket.
const MODULES: [(&str, &str); 3] = [
    ("crypto", "wp512"),
    ("crypto", "af_alg"),
    ("crypto", "algif_hash"),
];

impl Kernel {
    pub fn named(version: &str) -> Result<&'static Self> {
        KERNELS
            .iter()
            .find(|kernel| kernel.version == version)
            .with_context(|| {
                let known: Vec<_> = KERNELS.iter().map(|kernel| kernel.version).collect();
                format!(
                    "there is no guest kernel {version}: choose {}",
                    known.join(" or ")
                )
            })
    }

    pub fn fetch(&self) -> Result<Unpacked> {
        apt::install(&["xz-utils"])?;
        let root = apt::unpack_current(self.metapackage, self.machine == Machine::Arm64)?;
        let modules = fs::read_dir(root.join("lib/modules"))?.next();
        let release = modules
            .context("the kernel's package has no modules")??
            .file_name();
        Ok(Unpacked {
            root,
            release: release.to_string_lossy().into_owned(),
        })
    }
}

/// A kernel's package, unpacked.
pub struct Unpacked {
    root: PathBuf,
    release: String,
}

impl Unpacked {
    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// The name and content of each of [`MODULES`].
    pub fn modules(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let tree = self
            .root
            .join(format!("lib/modules/{}/kernel", self.release));
        let read = |(folder, name)| {
            let content = read_module(&tree.join(format!("{folder}/{name}.ko")))
                .with_context(|| format!("cannot read module {name} of Linux {}", self.release))?;
            Ok((name, content))
        };
        MODULES.into_iter().map(read).collect()
    }
}

fn read_module(path: &Path) -> Result<Vec<u8>> {
    if path.exists() {
        return Ok(fs::read(path)?);
    }
    let output = Command::new("xzcat")
        .arg(path.with_extension("ko.xz"))
        .output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}
