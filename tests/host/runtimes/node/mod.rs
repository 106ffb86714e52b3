//! Node, as people start it: with no flag for the profiler's sake.

mod names;
mod programs;
mod stacks;

use std::process::Command;

use profiler_tests::{Node, Recording, Stack, record};

const FURTHER: [u32; 3] = [20, 22, 26];

fn usual() -> Node {
    Node::of(Node::USUAL)
}

/// From where the thread began, with no frame of JavaScript that lacks its name.
fn is_whole(stack: &Stack) -> bool {
    !stack.has("[javascript]") && !stack.has("[anonymous]") && !stack.is_cut() && !stack.is_lost()
}

fn has_part(stack: &Stack, part: &str) -> bool {
    stack.frames.iter().any(|frame| frame.contains(part))
}

#[track_caller]
fn whole(frequency: &str, command: &Command) -> Recording {
    let recording = record(&["-F", frequency], command);
    assert!(recording.status.success(), "{}", recording.stderr);
    recording.stacks.assert_share(0.99, is_whole);
    recording
}
