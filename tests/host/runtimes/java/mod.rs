//! Java, on real JVMs that are started with no flag for the profiler's sake.

mod events;
mod names;
mod programs;
mod stacks;

use std::ffi::OsString;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use profiler_tests::{Jdk, Recording, Stack, record};
use tempfile::TempDir;

const SPIN: &str = "shop.Shop.spin";

/// A folder with the classes of `shop.Shop`, which are compiled only once.
fn shop() -> TempDir {
    static CLASSES: LazyLock<Vec<(OsString, Vec<u8>)>> = LazyLock::new(|| {
        let compiled = Jdk::compile(Jdk::shop_sources());
        let files = fs::read_dir(compiled.path().join("shop"))
            .unwrap()
            .flatten();
        Vec::from_iter(files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())))
    });
    let folder = TempDir::new().unwrap();
    let package = folder.path().join("shop");
    fs::create_dir(&package).unwrap();
    for (name, bytes) in &*CLASSES {
        fs::write(package.join(name), bytes).unwrap();
    }
    folder
}

/// From where the thread began, with no frame of Java that lacks its name.
fn is_whole(stack: &Stack) -> bool {
    // Before it has an interpreter, the JVM generates a stub to ask the CPU what it is.
    let is_named = !stack.has("[java]") && (!stack.has("[anonymous]") || stack.has("init_globals"));
    is_named && !stack.is_cut() && !stack.is_lost()
}

#[track_caller]
fn whole(frequency: &str, command: &Command) -> Recording {
    let recording = record(&["-F", frequency], command);
    assert!(recording.status.success(), "{}", recording.stderr);
    recording.stacks.assert_share(0.99, is_whole);
    recording
}
