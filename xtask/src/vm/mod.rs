//! `cargo xtask vm`: the guest tests, or any command, in throwaway QEMU guests.
//!
//! A guest has no network, and no disk that outlasts it, so nothing done in one reaches this machine.

pub mod arm64_image;
pub mod dead_code;
pub mod debian;
mod image;
mod java;
mod kernel;
mod modules;
mod node;
mod options;
mod qemu;
mod scripts;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempDir};

use self::image::Image;
pub use self::kernel::{KERNELS, Kernel, Machine, USUAL};
pub use self::options::Options;
use self::qemu::Qemu;
use crate::tools::apt;
use crate::{build, command, cross, failures, paths};

/// This test takes over ten minutes and needs a fresh boot, so it runs only when asked for alone.
pub const STRESS: &str = "stress::";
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

/// Fetches all that a guest with this kernel needs.
pub fn fetch(kernel: &Kernel) -> Result<()> {
    Qemu::fetch(kernel.machine)?;
    match kernel.machine {
        Machine::X86_64 => busybox()?,
        Machine::Arm64 => cross::compilers()?,
    };
    kernel.fetch().map(drop)
}

fn busybox() -> Result<PathBuf> {
    Ok(apt::unpack("busybox", &["busybox-static"])?.join("bin/busybox"))
}

/// Shows the guest's output as it comes, and returns its exit status.
pub fn run(options: &Options) -> Result<u8> {
    boot(options, Stdio::inherit())
}

/// Runs the tests that `options` choose, and shows their output when the guest ends.
pub fn test(options: &Options) -> Result<()> {
    let (status, output) = boot_quietly(options)?;
    let version = options.kernel.version;
    println!("On Linux {version}:\n{output}");
    ensure!(
        status? == 0,
        "on Linux {version}: {}",
        failures::summary(&output)
    );
    Ok(())
}

/// What a command that must succeed has printed.
fn output_of(options: &Options) -> Result<String> {
    let (status, output) = boot_quietly(options)?;
    ensure!(
        status? == 0,
        "on Linux {}:\n{output}",
        options.kernel.version
    );
    Ok(output)
}

fn boot_quietly(options: &Options) -> Result<(Result<u8>, String)> {
    let log = NamedTempFile::new()?;
    let status = boot(options, log.reopen()?.into());
    Ok((status, String::from_utf8_lossy(&fs::read(log)?).into()))
}

fn boot(options: &Options, output: Stdio) -> Result<u8> {
    let (scratch, kernel) = (TempDir::new()?, options.kernel);
    let (qemu, files) = (Qemu::fetch(kernel.machine)?, kernel.fetch()?);
    let (scratch, version) = (scratch.path(), kernel.version);
    if options.debian {
        debian::assemble(&files, scratch, options)?;
    } else {
        let mut image = assemble(kernel, scratch, options)?;
        let modules = files.modules()?;
        let list = modules::dependency_list(&modules).into_bytes();
        image.add_bytes(files.module_folder().join("modules.dep"), list);
        for (name, content) in modules {
            image.add_bytes(files.module_folder().join(format!("{name}.ko")), content);
        }
        image.write(&scratch.join("initramfs"))?;
    }
    eprintln!("Booting Linux {version}");
    qemu.boot(options, &files.image(), scratch, output)
        .with_context(|| format!("the guest on Linux {version}"))
}

/// A guest's files, but for its kernel's modules.
fn assemble(kernel: &Kernel, scratch: &Path, options: &Options) -> Result<Image> {
    let (mut image, machine) = (Image::default(), kernel.machine);
    image.add_bytes("/init", include_bytes!("init.sh").into());
    let (root, files, profiler) = match machine {
        Machine::X86_64 => {
            image.add_file("/bin/busybox", &busybox()?)?;
            ("/".into(), &["usr/bin/perl"][..], build::profiler()?)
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
    for program in build_programs(machine, scratch)? {
        image.add_file(format!("/programs/{program}"), &scratch.join(&program))?;
    }
    let mut skipped = format!("--skip {STRESS}");
    for tests in [java::TESTS, node::TESTS, scripts::TESTS] {
        match tests {
            _ if !kernel.tests.contains(&tests) || options.filters == [STRESS] => {
                skipped += &format!(" --skip {tests}");
            }
            java::TESTS => java::add(&mut image, machine, scratch)?,
            node::TESTS => node::add(&mut image, machine)?,
            _ => scripts::add(&mut image, machine, scratch)?,
        }
    }
    let script = match &options.exec {
        Some(script) => script.clone(),
        None => {
            let tests = match machine {
                Machine::X86_64 => build::test_binary("guest")?,
                Machine::Arm64 if kernel.counts => cross::test_binary("pmu")?,
                Machine::Arm64 => cross::test_binary("guest")?,
            };
            image.add_file("/usr/bin/guest-tests", &tests)?;
            let filters = options.quoted_filters();
            match options.filters == [STRESS] {
                true => format!("guest-tests --nocapture{filters}"),
                false => format!("guest-tests --test-threads=1 {skipped}{filters}"),
            }
        }
    };
    image.add_bytes("/command", script.into_bytes());
    Ok(image)
}

/// Builds what tests/guest/programs.txt lists into `scratch`, since a guest has no compiler.
/// Returns their names.
fn build_programs(machine: Machine, scratch: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let tests = paths::root().join("tests");
    let list = fs::read_to_string(tests.join("guest/programs.txt"))?;
    let compilers = match machine {
        Machine::X86_64 => PathBuf::new(),
        Machine::Arm64 => cross::compilers()?,
    };
    for line in list.lines().filter(|line| !line.starts_with('#')) {
        let mut words = line.split_whitespace();
        let Some(name) = words.next() else { continue };
        let name = match (machine, name.strip_prefix("arm64:")) {
            (Machine::X86_64, Some(_)) => continue,
            (_, bare) => bare.unwrap_or(name),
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
        names.push(name.into());
    }
    Ok(names)
}
