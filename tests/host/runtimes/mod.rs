//! Each runtime, against its real builds.

mod dotnet;
mod go;
mod java;
mod jit;
mod node;
mod processes;
mod python;
mod recordings;
mod scripts;
mod together;

use profiler_tests::Stack;

/// Whether these are on the stack in this order, with any frames between.
fn passes(stack: &Stack, chain: &[&str]) -> bool {
    let mut frames = stack.frames.iter();
    chain.iter().all(|name| frames.any(|frame| frame == name))
}
