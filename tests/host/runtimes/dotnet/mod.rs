//! .NET, on real runtimes that are started with no setting for the profiler's sake.

mod events;
mod names;
mod programs;
mod stacks;

use std::process::Command;
use std::sync::OnceLock;

use profiler_tests::{Dotnet, DotnetProgram, Recording, Stack, record};
use tempfile::TempDir;

const SPIN: &str = "Store.Shop.Spin";
const FURTHER: [u32; 2] = [8, 9];

/// `Shop.dll`, which is compiled once for each release.
fn compiled(release: u32) -> &'static DotnetProgram {
    static PROGRAMS: [OnceLock<DotnetProgram>; 3] = [const { OnceLock::new() }; 3];
    let compile = || Dotnet(release).compile("Shop", "-debug:portable Shop.cs Churn.cs", &[]);
    PROGRAMS[release as usize - 8].get_or_init(compile)
}

pub fn shop(release: u32, arguments: &str) -> (TempDir, Command) {
    let folder = TempDir::new().unwrap();
    let command = compiled(release).command(&folder, arguments);
    (folder, command)
}

/// From where the thread began, with no managed frame that lacks its name.
fn is_whole(stack: &Stack) -> bool {
    let is_unnamed = |frame: &String| {
        ["[dotnet]", "[anonymous]", "[collectible code]"].contains(&&**frame)
            || frame.contains(".dll+")
            || frame.ends_with(".dll]")
    };
    !stack.frames.iter().any(is_unnamed) && !stack.is_cut() && !stack.is_lost()
}

/// The recording keeps only its whole stacks.
#[track_caller]
fn whole(frequency: &str, command: &Command) -> Recording {
    let mut recording = record(&["-F", frequency], command);
    assert!(recording.status.success(), "{}", recording.stderr);
    let stacks = &recording.stacks;
    eprintln!(
        "{:.4} of {} are whole",
        stacks.share(is_whole),
        stacks.total()
    );
    stacks.assert_share(0.99, is_whole);
    recording.stacks = stacks.only(is_whole);
    recording
}

/// The frames after `caller`, up to the first of the kernel.
fn callees<'a>(stack: &'a Stack, caller: &str) -> Vec<&'a str> {
    stack
        .user_frames()
        .skip_while(|&frame| frame != caller)
        .skip(1)
        .collect()
}
