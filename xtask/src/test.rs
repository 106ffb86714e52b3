//! `cargo xtask test` and `cargo xtask host`. An empty filter selects every test.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::thread::{self, ScopedJoinHandle};

use anyhow::{Context, Result, ensure};

use crate::background::Background;
use crate::build::UnitTests;
use crate::command::{as_root, read, run, step};
use crate::failures::{self, gather, run_quietly};
use crate::vm::Machine;
use crate::{build, cross, dist, ebpf, paths, tools, vm};

/// Host tests that mostly wait, and that compare no samples with CPU time. Each row is a lane.
const WAITING: [&[&str]; 2] = [
    &[
        "long_runs::a_daemon_that_was_stopped_for_a_minute",
        "naming::debuginfod::record_gives_up",
        "service::a_flood_of_warnings",
    ],
    &["fleet::faults::", "fleet::tables::", "history::fifty_kills"],
];

/// Runs every kind of test, also after one has failed. The error sums up all failures.
///
/// Most host tests go first, one at a time, with only the [chores](crate::chores) beside them. Then
/// the x86-64 guests take about one CPU, and the other tests and after them the arm64 guests another.
pub fn all(filter: &str, with_lint: bool) -> Result<()> {
    // Asks for the password, if one is needed, before there is other output.
    run(&mut as_root("true", &[])?)?;
    let early = thread::scope(|scope| {
        let build = scope.spawn(|| step("release build", || build::profiler().map(drop)));
        step("tools", fetch_tools)?;
        let early = Background::start(if with_lint { "early-lint" } else { "early" })?;
        join(build)?;
        anyhow::Ok(early)
    })?;
    let [mut alone, waiting @ ..] = host_lanes(filter)?;

    let ((units_built, units), (arm64_built, arm64)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|scope| {
        // Cargo can name a program only between two builds, when none holds its lock.
        let builds = scope.spawn(move || {
            Background::start("units")?.finish()?;
            units_built.send(build::unit_tests()?)?;
            Background::start("arm64")?.finish()?;
            arm64_built.send(cross::all())?;
            match with_lint {
                true => Background::start("clippy")?.finish(),
                false => Ok(()),
            }
        });
        let host = step("host tests", || failures::run(&mut alone));
        let x86_64 = scope.spawn(|| step("x86-64 guests", || vm::test(Machine::X86_64, filter)));
        let others = step("unit tests, and host tests that wait", || {
            beside_each_other(waiting, &units.recv().context("not built")?, filter)
        });
        let arm64 = step("arm64 guests", || {
            arm64.recv().context("not built")??;
            vm::test(Machine::Arm64, filter)
        });
        let (builds, x86_64) = (join(builds), join(x86_64));
        gather([early.finish(), builds, x86_64, arm64, others, host])
    })
}

fn join(thread: ScopedJoinHandle<Result<()>>) -> Result<()> {
    thread.join().expect("a task does not panic")
}

/// Runs the tests that mostly wait, in four lanes of about one length.
fn beside_each_other(waiting: [Command; 2], units: &[UnitTests], filter: &str) -> Result<()> {
    let daemon = units.iter().find(|it| it.name == "profiler_daemon");
    let daemon = &daemon.context("the daemon has no unit tests")?.program;
    // These need root, and each a process to itself.
    let apart = |modules: &[&str]| {
        let names = modules
            .iter()
            .map(|name| format!("record::tests::{name}::"));
        let command = |name| {
            let mut command = as_root(daemon, &[])?;
            command.arg(name);
            anyhow::Ok(command)
        };
        (names.filter(|name| name.contains(filter)).map(command)).collect::<Result<Vec<_>>>()
    };
    let mut shorter = apart(&["authorization", "failpoints"])?;
    shorter.extend(units.iter().map(|tests| {
        let mut command = Command::new(&tests.program);
        command.current_dir(&tests.folder);
        command.args(["--skip", "record::tests::", filter]);
        command
    }));
    let lanes =
        (waiting.map(|lane| vec![lane]).into_iter()).chain([apart(&["restarts"])?, shorter]);
    thread::scope(|scope| {
        let start =
            |mut lane: Vec<_>| scope.spawn(move || gather(lane.iter_mut().map(run_quietly)));
        gather(Vec::from_iter(lanes.map(start)).into_iter().map(join))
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

fn fetch_tools() -> Result<()> {
    tools::table::fetch_all()?;
    vm::fetch_all()?;
    ebpf::toolchain::linker().map(drop)
}

/// Runs tests/host as root.
pub fn host(filter: &str) -> Result<()> {
    tools::table::fetch_all()?;
    failures::run(host_tests(&dist::all()?)?.arg(filter))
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
