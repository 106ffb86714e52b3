//! `cargo xtask vm`: the guest tests, or any command, in throwaway QEMU guests.
//!
//! A guest has no disk and no network, so nothing done in one reaches this machine.

mod image;
mod kernel;
mod options;
mod qemu;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use self::image::Image;
use self::kernel::Kernel;
pub use self::kernel::Machine;
pub use self::options::Options;
use self::qemu::Qemu;
use crate::tools::apt;
use crate::{build, command, cross, failures, paths};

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
    busybox()?;
    cross::compilers()?;
    (Options::tests("").kernels.iter()).try_for_each(|kernel| kernel.fetch().map(drop))
}

fn busybox() -> Result<PathBuf> {
    Ok(apt::unpack("busybox", &["busybox-static"])?.join("bin/busybox"))
}

/// Runs a guest for each chosen kernel. Returns the first exit status that is not 0, or 0.
pub fn run(options: &Options) -> Result<u8> {
    let qemu = &Qemu::fetch()?;
    // Guests wait for windows much of the time, so one of each machine runs at once.
    let lane = |machine| {
        (options.kernels_of(machine))
            .map(|kernel| Ok(boot(qemu, kernel, options)?.0))
            .collect::<Result<Vec<u8>>>()
    };
    let (x86_64, arm64) = thread::scope(|scope| {
        let arm64 = scope.spawn(|| lane(Machine::Arm64));
        (
            lane(Machine::X86_64),
            arm64.join().expect("a guest's thread does not panic"),
        )
    });
    Ok(x86_64?
        .into_iter()
        .chain(arm64?)
        .find(|&status| status != 0)
        .unwrap_or(0))
}

/// Runs the tests that match `filter` on each of a machine's usual kernels in turn.
pub fn test(machine: Machine, filter: &str) -> Result<()> {
    let (qemu, options) = (Qemu::fetch()?, Options::tests(filter));
    failures::gather(options.kernels_of(machine).map(|kernel| {
        let (status, output) = boot(&qemu, kernel, &options)?;
        let version = kernel.version;
        ensure!(
            status == 0,
            "on Linux {version}: {}",
            failures::summary(&output)
        );
        Ok(())
    }))
}

/// Returns the exit status. Where there are several guests, each one's output is shown when it ends,
/// and returned too.
fn boot(qemu: &Qemu, kernel: &Kernel, options: &Options) -> Result<(u8, String)> {
    let (scratch, files) = (TempDir::new()?, kernel.fetch()?);
    let (scratch, version) = (scratch.path(), kernel.version);
    let mut image = assemble(kernel, scratch, options)?;
    for (name, content) in files.modules()? {
        image.add_bytes(format!("/modules/{name}.ko"), content);
    }
    image.write(&scratch.join("initramfs"))?;
    eprintln!("Booting Linux {version}");
    let log = scratch.join("output");
    let output = match options.kernels.len() {
        1 => Stdio::inherit(),
        _ => File::create(&log)?.into(),
    };
    let status = qemu.boot((kernel, &files.image()), scratch, output, options.timeout);
    let output = String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned();
    if !output.is_empty() {
        println!("On Linux {version}:\n{output}");
    }
    let status = status.with_context(|| format!("the guest on Linux {version}"))?;
    Ok((status, output))
}

/// A guest's files, but for its kernel's modules.
fn assemble(kernel: &Kernel, scratch: &Path, options: &Options) -> Result<Image> {
    let (mut image, machine) = (Image::default(), kernel.machine);
    image.add_bytes("/init", include_bytes!("init.sh").into());
    let (root, files, profiler) = match machine {
        Machine::X86_64 => {
            image.add_file("/bin/busybox", &busybox()?)?;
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
                Machine::Arm64 if kernel.counts => cross::test_binary("pmu")?,
                Machine::Arm64 => cross::test_binary("guest")?,
            };
            image.add_file("/usr/bin/guest-tests", &tests)?;
            let filter = options.filter.replace('\'', r"'\''");
            let filters = match filter.is_empty() && options.kernels.len() > 1 {
                true => kernel.usual_tests.join("' '"),
                false => filter,
            };
            format!("guest-tests --test-threads=1 '{filters}'")
        }
    };
    image.add_bytes("/command", script.into_bytes());
    Ok(image)
}

/// Builds what tests/guest/programs.txt lists, since a guest has no compiler.
fn add_programs(image: &mut Image, machine: Machine, scratch: &Path) -> Result<()> {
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
        image.add_file(format!("/programs/{name}"), &output)?;
    }
    Ok(())
}
