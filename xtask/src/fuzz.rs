//! `cargo xtask fuzz`: runs libFuzzer on our parsers. The targets are in the daemon's `fuzz` module.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::command::{cargo, run};
use crate::tools::apt;
use crate::{build, paths};

const TARGETS: [&str; 16] = [
    "rules",
    "names",
    "answers",
    "kallsyms",
    "side-band",
    "maps",
    "btf",
    "jit",
    "hotspot",
    "v8",
    "dotnet",
    "assemblies",
    "query",
    "profiles",
    "history",
    "push",
];

pub struct Options {
    targets: Vec<&'static str>,
    /// For each target.
    seconds: u32,
}

impl Options {
    pub fn parse(mut args: &[&str]) -> Result<Self> {
        let (mut targets, mut seconds) = (Vec::new(), 60);
        while let Some(&word) = args.split_off_first() {
            if word == "--seconds" {
                let number = args.split_off_first().and_then(|text| text.parse().ok());
                let number = number.filter(|&number| number > 0);
                seconds = number.context("--seconds takes a whole number above 0")?;
            } else if let Some(&target) = TARGETS.iter().find(|&&target| target == word) {
                targets.push(target);
            } else {
                bail!(
                    "there is no target `{word}`: choose from {}",
                    TARGETS.join(", ")
                );
            }
        }
        if targets.is_empty() {
            targets = TARGETS.into();
        }
        Ok(Self { targets, seconds })
    }
}

/// A target that fails does not keep the others from running.
pub fn all(options: &Options) -> Result<()> {
    let fuzzer = fuzzer()?;
    let mut failed = Vec::new();
    for &target in &options.targets {
        if !survives(&fuzzer, target, options.seconds)? {
            failed.push(target);
        }
    }
    ensure!(
        failed.is_empty(),
        "{} failed. To run a saved input again: FUZZ_TARGET={} {} FILE",
        failed.join(", "),
        failed[0],
        fuzzer.display()
    );
    Ok(())
}

fn fuzzer() -> Result<PathBuf> {
    apt::install(&["binutils", "g++", "gcc-multilib", "xz-utils"])?;
    let library = apt::unpack("libfuzzer", &["libfuzzer-22-dev"])?;
    let library = library.join("usr/lib/llvm-22/lib/libFuzzer.a");
    let mut cargo = cargo();
    cargo.args(["rustc", "--package=profiler-fuzz", "--features=libfuzzer"]);
    // Cargo does not know what the wrapper adds, so its products are kept apart.
    cargo.arg("--target-dir").arg(paths::target().join("fuzz"));
    cargo.env("RUSTC_WRAPPER", paths::root().join("fuzz/instrument.sh"));
    cargo.arg(build::MESSAGES).arg("--");
    cargo.arg(format!("-Clink-arg={}", library.display()));
    build::product("profiler-fuzz", cargo.arg("-Clink-arg=-lstdc++"))
}

fn survives(fuzzer: &Path, target: &str, seconds: u32) -> Result<bool> {
    eprintln!("==> {target}");
    let folder = paths::target().join("fuzz").join(target);
    let corpus = folder.join("corpus");
    fs::create_dir_all(&corpus)?;
    run(Command::new(paths::root().join("fuzz/seeds.sh"))
        .arg(target)
        .current_dir(&corpus))?;
    let status = Command::new(fuzzer)
        .env("FUZZ_TARGET", target)
        .arg(format!("-max_total_time={seconds}"))
        .arg(format!("-artifact_prefix={}/", folder.display()))
        .args(["-timeout=30", "-verbosity=0", "-print_funcs=0"])
        .arg("-print_final_stats=1")
        .arg(corpus)
        .status();
    Ok(status.context("cannot start the fuzzer")?.success())
}
