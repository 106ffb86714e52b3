//! `cargo xtask test` and `cargo xtask host`. An empty filter selects every test.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::background::Background;
use crate::command::{as_root, read, run};
use crate::{build, cross, dist, ebpf, lint, paths, tools, vm};

/// The unit tests that need root, and each a process to itself.
const APART: [&str; 3] = [
    "record::tests::authorization::",
    "record::tests::failpoints::",
    "record::tests::restarts::",
];

/// Host tests that mostly wait, and that compare no samples with CPU time. Each row is a lane.
const WAITING: [&[&str]; 2] = [
    &[
        "long_runs::a_daemon_that_was_stopped_for_a_minute",
        "naming::debuginfod::record_gives_up",
        "service::a_flood_of_warnings",
    ],
    &["fleet::faults::", "fleet::tables::"],
];

/// Runs every kind of test. Most host tests go one at a time and leave much of the machine idle, so
/// the [`chores`] are done beside them.
pub fn all(filter: &str, with_lint: bool) -> Result<()> {
    // Asks for the password, if one is needed, before there is other output.
    run(&mut as_root("true", &[])?)?;
    let start = |stage| {
        let words = ["chores", stage].into_iter();
        Background::start(&Vec::from_iter(words.chain(with_lint.then_some("--lint"))))
    };
    let early = thread::scope(|scope| {
        let build = scope.spawn(|| step("release build", || build::profiler().map(drop)));
        step("tools", fetch_tools)?;
        let early = start("early")?;
        build.join().expect("a build does not panic")?;
        anyhow::Ok(early)
    })?;
    let [mut others, mut long_waits, mut fleets] = host_lanes(filter)?;

    let (daemon_tests, late) = thread::scope(|scope| {
        // Cargo can name the program only while no other build holds its lock.
        let builds = scope.spawn(|| {
            start("units")?.finish()?;
            anyhow::Ok((build::daemon_tests()?, start("late")?))
        });
        step("host tests", || run(&mut others))?;
        builds.join().expect("a build does not panic")
    })?;
    step("unit tests, and host tests that wait", || {
        thread::scope(|scope| {
            let mut lanes = Vec::from(
                [&mut long_waits, &mut fleets].map(|lane| scope.spawn(|| run_quietly(lane))),
            );
            // These mostly wait for the kernel.
            for name in APART.iter().filter(|name| name.contains(filter)) {
                let program = &daemon_tests;
                lanes.push(scope.spawn(move || run_quietly(as_root(program, &[])?.arg(name))));
            }
            step("chores", || early.finish().and_then(|()| late.finish()))?;
            run(build::unit_tests().args(["--", "--skip", "record::tests::", filter]))?;
            (lanes.into_iter()).try_for_each(|lane| lane.join().expect("a run does not panic"))
        })
    })?;
    step("guest tests", || {
        let status = vm::run(&vm::Options::tests(filter))?;
        ensure!(status == 0, "they ended with status {status}");
        Ok(())
    })
}

/// The host tests that match `filter`: first those that are not [`WAITING`], then each lane of those.
fn host_lanes(filter: &str) -> Result<[Command; 3]> {
    let packages = dist::all()?;
    let listing = read(host_tests(&packages)?.args(["--list", "--format=terse", filter]))?;
    let lane_of = |name: &str| {
        let has = |lane: &&[&str]| lane.iter().any(|start| name.starts_with(start));
        WAITING.iter().position(has).map_or(0, |at| at + 1)
    };
    let lane = |number| {
        let names = (listing.lines()).filter_map(|line| line.strip_suffix(": test"));
        let mut command = host_tests(&packages)?;
        // No test has the empty name, which keeps an empty lane from running them all.
        command.args(["--exact", ""]);
        command.args(names.filter(|name| lane_of(name) == number));
        anyhow::Ok(command)
    };
    ensure!(
        listing.lines().all(|line| line.ends_with(": test")),
        "cannot read the list of host tests:\n{listing}"
    );
    Ok([lane(0)?, lane(1)?, lane(2)?])
}

/// Shows a command's output when it ends, so that it does not mix with that of others.
fn run_quietly(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    print!("{}", String::from_utf8_lossy(&output.stdout));
    ensure!(output.status.success(), "some failed ({})", output.status);
    Ok(())
}

fn fetch_tools() -> Result<()> {
    tools::table::fetch_all()?;
    vm::fetch_all()?;
    ebpf::toolchain::linker().map(drop)
}

/// The work that only needs a compiler, and so can wait for idle CPUs. The early part uses nothing
/// of the release build, and so can start beside it.
pub fn chores(stage: &str, with_lint: bool) -> Result<()> {
    if stage == "units" {
        return step("unit test build", || build::daemon_tests().map(drop));
    }
    if stage == "early" {
        for name in ["host", "guest"] {
            build::test_binary(name)?;
        }
        step("arm64's standard library", || cross::sysroot().map(drop))?;
        step("BPF objects", ebpf::check)?;
        if with_lint {
            step("lint", lint::all_but_the_workspace)?;
        }
        return Ok(());
    }
    step("arm64 build", || {
        cross::profiler()?;
        (["guest", "pmu"].into_iter()).try_for_each(|name| cross::test_binary(name).map(drop))
    })?;
    if with_lint {
        step("clippy", lint::workspace)?;
    }
    Ok(())
}

/// Runs tests/host as root.
pub fn host(filter: &str) -> Result<()> {
    tools::table::fetch_all()?;
    run(host_tests(&dist::all()?)?.arg(filter))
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

fn host_tests(packages: &Path) -> Result<Command> {
    let mut command = end_to_end("host", ("PROFILER_DIST", packages.as_os_str()))?;
    // One at a time: a test that measures CPU time must not compete with another for it.
    command.arg("--test-threads=1");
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
