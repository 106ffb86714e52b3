//! `cargo xtask vm`: the guest tests, or any command, in throwaway QEMU guests.
//!
//! A guest has no disk and no network, so nothing done in one reaches this machine.

mod image;
mod kernel;
mod options;
mod qemu;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use self::image::Image;
use self::kernel::Machine;
pub use self::options::Options;
use self::qemu::Qemu;
use crate::tools::apt;
use crate::{build, command, cross, paths};

/// Programs that the tests call, where busybox's lack options.
const UTILITIES: [&str; 3] = ["usr/bin/nsenter", "usr/bin/setpriv", "usr/bin/unshare"];
/// What arm64's programs link to, which ldd cannot tell here, and a real one to profile.
const ARM64_FILES: [&str; 10] = [
    "bin/busybox",
    "lib/ld-linux-aarch64.so.1",
    "lib/aarch64-linux-gnu/libc.so.6",
    "lib/aarch64-linux-gnu/libcap-ng.so.0",
    "lib/aarch64-linux-gnu/libcrypt.so.1",
    "lib/aarch64-linux-gnu/libgcc_s.so.1",
    "lib/aarch64-linux-gnu/libm.so.6",
    "lib/aarch64-linux-gnu/libselinux.so.1",
    "usr/lib/aarch64-linux-gnu/libpcre2-8.so.0",
    "usr/bin/perl",
];

/// Fetches all that [`run`] needs for the usual kernels.
pub fn fetch_all() -> Result<()> {
    Qemu::fetch()?;
    cross::compilers()?;
    (Options::tests("").kernels.iter()).try_for_each(|kernel| kernel.fetch().map(drop))
}

/// Runs a guest for each chosen kernel. Returns the first exit status that is not 0, or 0.
pub fn run(options: &Options) -> Result<u8> {
    let scratch = TempDir::new()?;
    let scratch = scratch.path();
    let qemu = Qemu::fetch()?;
    let mut worst = 0;
    for kernel in &options.kernels {
        let files = kernel.fetch()?;
        let mut image = assemble(kernel.machine, scratch, options)?;
        for (name, content) in files.modules()? {
            image.add_bytes(format!("/modules/{name}.ko"), content);
        }
        let initramfs = scratch.join("initramfs");
        image.write(&initramfs)?;
        eprintln!("Booting Linux {}", kernel.version);
        let status = qemu
            .boot(
                (kernel.machine, &files.image()),
                &initramfs,
                scratch,
                options.timeout,
            )
            .with_context(|| format!("the guest on Linux {}", kernel.version))?;
        if worst == 0 {
            worst = status;
        }
    }
    Ok(worst)
}

/// The files that every guest of a kind has.
fn assemble(machine: Machine, scratch: &Path, options: &Options) -> Result<Image> {
    let mut image = Image::default();
    image.add_bytes("/init", include_bytes!("init.sh").into());
    let (root, files, profiler) = match machine {
        Machine::X86_64 => {
            let busybox = apt::unpack("busybox", &["busybox-static"])?;
            image.add_file("/bin/busybox", &busybox.join("bin/busybox"))?;
            ("/".into(), &[][..], build::profiler()?)
        }
        Machine::Arm64 => (cross::guest_files()?, &ARM64_FILES[..], cross::profiler()?),
    };
    image.add_file("/usr/bin/profiler", &profiler)?;
    for file in UTILITIES.iter().chain(files) {
        image.add_file(format!("/{file}"), &root.join(file))?;
    }
    for file in &options.with {
        let name = file
            .file_name()
            .with_context(|| format!("{} is no file", file.display()))?;
        image.add_file(Path::new("/root").join(name), file)?;
    }
    add_programs(&mut image, machine, scratch)?;
    let script = match &options.exec {
        Some(script) => script.clone(),
        None => {
            let tests = match machine {
                Machine::X86_64 => build::test_binary("guest")?,
                Machine::Arm64 => cross::guest_tests()?,
            };
            image.add_file("/usr/bin/guest-tests", &tests)?;
            let filter = options.filter.replace('\'', r"'\''");
            format!("guest-tests --test-threads=1 '{filter}'")
        }
    };
    image.add_bytes("/command", script.into_bytes());
    Ok(image)
}

/// Builds what tests/guest/programs.txt lists, since a guest has no compiler.
fn add_programs(image: &mut Image, machine: Machine, scratch: &Path) -> Result<()> {
    let tests = paths::root().join("tests");
    let list = fs::read_to_string(tests.join("guest/programs.txt"))?;
    for line in list.lines().filter(|line| !line.starts_with('#')) {
        let mut words = line.split_whitespace();
        let Some(name) = words.next() else { continue };
        let (name, compilers) = match (machine, name.strip_prefix("arm64:")) {
            (Machine::X86_64, Some(_)) => continue,
            (Machine::X86_64, None) => (name, PathBuf::new()),
            (Machine::Arm64, bare) => (bare.unwrap_or(name), cross::compilers()?),
        };
        let compiler = words
            .next()
            .with_context(|| format!("programs.txt: {name} has no command"))?;
        let output = scratch.join(name);
        command::run(
            Command::new(compilers.join(compiler))
                .args(words)
                .arg("-o")
                .arg(&output)
                .current_dir(tests.join("programs")),
        )?;
        image.add_file(format!("/programs/{name}"), &output)?;
    }
    Ok(())
}
