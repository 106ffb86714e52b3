//! `cargo xtask test` and `cargo xtask host`. An empty filter selects every test.

use std::ffi::OsStr;
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::background::Background;
use crate::command::{as_root, run};
use crate::{build, cross, dist, ebpf, lint, paths, tools, vm};

/// The unit tests that need root, and each a process to itself.
const APART: [&str; 2] = ["record::tests::failpoints::", "record::tests::restarts::"];

/// Runs every kind of test. Host tests go one at a time and leave much of the machine idle, so
/// the [`chores`] are done beside them.
pub fn all(filter: &str, with_lint: bool) -> Result<()> {
    // Asks for the password, if one is needed, before there is other output.
    run(&mut as_root("true", &[])?)?;
    thread::scope(|scope| {
        let build = scope.spawn(|| step("release build", || build::profiler().map(drop)));
        step("tools", fetch_tools)?;
        build.join().expect("a build does not panic")
    })?;
    let mut host_tests = host_tests(filter)?;

    let chores = Background::start(if with_lint {
        &["chores", "--lint"]
    } else {
        &["chores"]
    })?;
    step("host tests", || run(&mut host_tests))?;
    step("chores", || chores.finish())?;
    step("unit tests", || unit_tests(filter))?;
    step("guest tests", || {
        let status = vm::run(&vm::Options::tests(filter))?;
        ensure!(status == 0, "they ended with status {status}");
        Ok(())
    })
}

/// Those that run [`APART`] mostly wait for the kernel, so they run beside the others.
fn unit_tests(filter: &str) -> Result<()> {
    let program = build::daemon_tests()?;
    let run_apart = |name| run(as_root(&program, &[])?.arg(name));
    thread::scope(|scope| {
        let chosen = APART.iter().filter(|name| name.contains(filter));
        let apart = Vec::from_iter(chosen.map(|name| scope.spawn(move || run_apart(name))));
        run(build::unit_tests().args(["--", "--skip", "record::tests::", filter]))?;
        (apart.into_iter()).try_for_each(|one| one.join().expect("a run does not panic"))
    })
}

fn fetch_tools() -> Result<()> {
    tools::table::fetch_all()?;
    vm::fetch_all()?;
    ebpf::toolchain::linker().map(drop)
}

/// The work that only needs a compiler, and so can wait for idle CPUs.
pub fn chores(with_lint: bool) -> Result<()> {
    if with_lint {
        step("lint", lint::all)?;
    }
    step("BPF objects", ebpf::check)?;
    step("arm64 build", || {
        cross::profiler().and(cross::guest_tests()).map(drop)
    })?;
    step("unit test build", || build::daemon_tests().map(drop))
}

/// Runs tests/host as root.
pub fn host(filter: &str) -> Result<()> {
    tools::table::fetch_all()?;
    run(&mut host_tests(filter)?)
}

/// Runs tests/soak.rs as root.
pub fn soak(minutes: &str) -> Result<()> {
    ensure!(
        minutes.parse::<u32>().is_ok_and(|it| it >= 2),
        "a soak takes 2 or more whole minutes"
    );
    tools::table::fetch_all()?;
    run(end_to_end("soak", ("SOAK_MINUTES", minutes.as_ref()))?.arg("--nocapture"))
}

fn host_tests(filter: &str) -> Result<Command> {
    let mut command = end_to_end("host", ("PROFILER_DIST", dist::all()?.as_os_str()))?;
    // One at a time: a test that measures CPU time must not compete with another for it.
    command.args(["--test-threads=1", filter]);
    Ok(command)
}

fn end_to_end(name: &str, variable: (&str, &OsStr)) -> Result<Command> {
    let (profiler, tools) = (build::profiler()?, paths::tools());
    let variables = [
        ("PROFILER_BIN", profiler.as_os_str()),
        ("PROFILER_TOOLS", tools.as_os_str()),
        variable,
    ];
    as_root(build::test_binary(name)?, &variables)
}

fn step(name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    eprintln!("==> {name}");
    let start = Instant::now();
    work().context(name.to_owned())?;
    eprintln!("==> {name}: done in {} s", start.elapsed().as_secs());
    Ok(())
}
