//! `cargo xtask test` and `cargo xtask host`. An empty filter selects every test.

use std::ffi::OsStr;
use std::iter;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::thread::{self, ScopedJoinHandle};

use anyhow::{Context, Result, bail, ensure};

use crate::background::Background;
use crate::build::UnitTests;
use crate::command::{as_root, read, run, step};
use crate::failures::{self, gather, run_quietly};
use crate::vm::{KERNELS, Kernel};
use crate::{build, cross, dist, ebpf, paths, tools, vm};

/// Host tests that compare samples with CPU time, measure the profiler itself, or need windows to
/// end on time. No other test runs beside them.
const ALONE: &[&str] = &[
    "answers::explain::",
    "captures::",
    "counting::",
    "fleet::faults::a_range_up_to_now",
    "flood::",
    "frames::exceptions",
    "ledger::",
    "lifetimes::",
    "limits::",
    "long_runs::",
    "memory::every_way",
    "memory::further",
    "naming::memory::",
    "record::a_signal_keeps",
    "run::",
    "runtimes::jit::a_brief_node",
    "runtimes::jit::an_address",
    "runtimes::python::a_script",
    "runtimes::python::an_interpreter_that_is_built",
    "runtimes::python::shares_are_right",
    "runtimes::scripts::a_script",
    "second_opinions::",
    "sleep::",
    "sources::",
];
/// The other tests wait for windows much of the time, so this many keep two CPUs busy.
const AT_ONCE: usize = 4;
/// These take longest, and so start first.
const LONGEST: &[&str] = &[
    "page",
    "answers::",
    "fleet::",
    "history",
    "naming::debuginfod",
    "runtimes::java",
    "runtimes::node",
    "runtimes::dotnet",
    "runtimes::python",
];

/// A host or unit test with one of these in its name runs only with `--all`.
const FURTHER: [&str; 2] = ["further", "::aarch64::"];

/// These guest tests show on a further kernel what host tests show on this one, and so run only with `--all` too.
const REPEATED_IN_GUEST: [&str; 3] = [
    "--skip=memory::",
    "--skip=walk::",
    "--skip=sources::triggers",
];

/// With `--all`, these host tests run again with the baseline object.
const ON_BASELINE: &[&str] = &[
    "frames::",
    "ledger::",
    "memory::",
    "runtimes::",
    "sources::",
    "thread_labels::",
    "walk::",
];
/// But for those that need what it lacks: the user stack of a thread that was waiting already, and
/// choosing among the waits of `off-cpu`.
const NOT_ON_BASELINE: &[&str] = &[
    "chosen_waits::beside_a_storm",
    "chosen_waits::one_flag_leaves_out",
    "::a_thread_that_was_blocked_before",
    "node::stacks::waits_tracepoints",
    "thread_labels::the_daemon_keeps_the_chosen_keys",
    "waits::a_stack_that_never_arrives",
    "waits::a_thread_that_has_not_run",
    "waits::threads_that_never_wake",
];

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    filter: &'a str,
    /// Further kernels, arm64, further versions of each runtime, and the stress test.
    all: bool,
    lint: bool,
}

impl<'a> Options<'a> {
    pub fn parse(args: &[&'a str]) -> Result<Self> {
        let mut options = Self::default();
        for &arg in args {
            match arg {
                "--all" => options.all = true,
                "--lint" => options.lint = true,
                _ if arg.starts_with('-') || !options.filter.is_empty() => {
                    bail!("unexpected {arg}")
                }
                _ => options.filter = arg,
            }
        }
        Ok(options)
    }

    /// The arguments that make Rust's test harness choose these tests.
    fn selection(self) -> Vec<&'a str> {
        let left_out = FURTHER.iter().filter(|_| !self.all);
        let skips = left_out.flat_map(|name| ["--skip", name]);
        skips.chain([self.filter]).collect()
    }
}

/// Runs every kind of test, also after one has failed. The error sums up all failures.
pub fn run_all(options: Options) -> Result<()> {
    // Asks for the password, if one is needed, before there is other output.
    run(&mut as_root("true", &[])?)?;
    let early = thread::scope(|scope| {
        let build = scope.spawn(|| step("release build", || build::profiler().map(drop)));
        step("tools", || fetch_tools(options))?;
        let early = Background::start(if options.lint { "early-lint" } else { "early" })?;
        join(build)?;
        anyhow::Ok(early)
    })?;
    let usual = usual(options);
    let further = options
        .all
        .then(|| [on_baseline(options.filter), further_guests(options.filter)]);
    gather(
        [early.finish(), usual]
            .into_iter()
            .chain(further.into_iter().flatten()),
    )
}

fn on_baseline(filter: &str) -> Result<()> {
    let options = Options {
        filter,
        ..Options::default()
    };
    let packages = dist::native()?;
    let mut names = host_test_names(&packages, options)?;
    names.retain(|name| {
        ON_BASELINE.iter().any(|start| name.starts_with(start))
            && !NOT_ON_BASELINE.iter().any(|part| name.contains(part))
    });
    let mut tests = end_to_end("host", ("PROFILER_TEST_BASELINE", "1".as_ref()))?;
    tests.args(["--test-threads=1", "--exact", ""]).args(names);
    step("host tests with the baseline object", || {
        failures::run(&mut tests)
    })
}

/// The tests that must run [`ALONE`] go first, with only the [chores](crate::chores) beside them.
fn usual(options: Options) -> Result<()> {
    let packages = dist::native()?;
    let (alone, others): (Vec<_>, Vec<_>) = (host_test_names(&packages, options)?.into_iter())
        .partition(|name| ALONE.iter().any(|start| name.starts_with(start)));
    let (units_built, units) = mpsc::channel();
    thread::scope(|scope| {
        // Cargo can name a program only between two builds, when none holds its lock.
        let builds = scope.spawn(move || {
            Background::start("units")?.finish()?;
            units_built.send(build::unit_tests()?)?;
            match options.lint {
                true => Background::start("clippy")?.finish(),
                false => Ok(()),
            }
        });
        let alone = step("host tests that run alone", || {
            failures::run(&mut exactly(&packages, &alone)?)
        });
        let repeats = REPEATED_IN_GUEST.iter().filter(|_| !options.all);
        let filters = Vec::from_iter(repeats.copied().chain([options.filter]));
        let guest = scope.spawn(move || guest(Kernel::named(vm::USUAL)?, &filters));
        let others = step("unit tests and the other host tests", || {
            let mut commands = unit_tests(&units.recv().context("not built")?, options)?;
            commands.extend(by_module(&packages, others)?);
            side_by_side(commands)
        });
        gather([join(builds), join(guest), others, alone])
    })
}

fn guest(kernel: &'static Kernel, filters: &[&str]) -> Result<()> {
    let name = format!("the guest on Linux {}", kernel.version);
    step(&name, || vm::test(&vm::Options::tests(kernel, filters)))
}

/// Runs each topic of tests/deploy in a fresh guest.
fn deployments(filter: &str) -> Result<()> {
    let listing = read(Command::new(build::test_binary("deploy")?).args([
        "--list",
        "--format=terse",
        filter,
    ]))?;
    let names = Vec::from_iter(
        listing
            .lines()
            .filter_map(|line| line.strip_suffix(": test")),
    );
    let topic = |name: &'_ str| name.split("::").next().unwrap_or_default().to_owned();
    gather(
        names
            .chunk_by(|one, next| topic(one) == topic(next))
            .map(|names| {
                let options = vm::Options {
                    debian: true,
                    ..vm::Options::tests(Kernel::named(vm::USUAL)?, names)
                };
                step(
                    &format!("the Debian guest, for {}", topic(names[0])),
                    || vm::test(&options),
                )
            }),
    )
}

fn further_guests(filter: &str) -> Result<()> {
    step("arm64 build", cross::all)?;
    let further = KERNELS.iter().filter(|kernel| kernel.version != vm::USUAL);
    let tests = gather(further.map(|kernel| match filter {
        "" => guest(kernel, kernel.tests),
        _ => guest(kernel, &[filter]),
    }));
    // The kernel that counts is one of the others, on a single CPU.
    let stressed = (KERNELS.iter()).filter(|kernel| !kernel.counts && vm::STRESS.contains(filter));
    let stress = gather(stressed.map(|kernel| guest(kernel, &[vm::STRESS])));
    let image = match vm::arm64_image::NAME.contains(filter) {
        true => step("the image for arm64", vm::arm64_image::test),
        false => Ok(()),
    };
    let dead_code = match vm::dead_code::NAME.contains(filter) {
        true => step("what older verifiers remove", vm::dead_code::test),
        false => Ok(()),
    };
    gather([tests, dead_code, deployments(filter), image, stress])
}

fn join(thread: ScopedJoinHandle<Result<()>>) -> Result<()> {
    thread.join().expect("a task does not panic")
}

fn side_by_side(commands: Vec<Command>) -> Result<()> {
    let queue = Mutex::new(commands.into_iter());
    let next = || queue.lock().ok()?.next();
    let work = || gather(iter::from_fn(next).map(|mut tests| run_quietly(&mut tests)));
    thread::scope(|scope| gather([work; AT_ONCE].map(|it| scope.spawn(it)).map(join)))
}

fn unit_tests(units: &[UnitTests], options: Options) -> Result<Vec<Command>> {
    let mut commands = Vec::new();
    for tests in units {
        let mut command = Command::new(&tests.program);
        command.current_dir(&tests.folder);
        command.args(["--skip", "recording::tests::"]);
        command.args(options.selection());
        commands.push(command);
    }
    let daemon = units.iter().find(|it| it.name == "profiler_daemon");
    let daemon = &daemon.context("the daemon has no unit tests")?.program;
    // These need root, and each a process to itself.
    let further = options.all.then_some("restarts::nor_in_further_rounds");
    let usual = ["restarts::nothing_leaks", "failpoints::", "authorization::"];
    for test in usual.into_iter().chain(further) {
        let name = format!("recording::tests::{test}");
        if name.contains(options.filter) {
            let mut command = as_root(daemon, &[])?;
            command.arg(name);
            commands.push(command);
        }
    }
    Ok(commands)
}

fn host_test_names(packages: &Path, options: Options) -> Result<Vec<String>> {
    let mut command = host_tests(packages)?;
    command.args(["--list", "--format=terse"]);
    let listing = read(command.args(options.selection()))?;
    let name = |line: &str| Some(line.strip_suffix(": test")?.to_owned());
    let names: Option<_> = listing.lines().map(name).collect();
    names.with_context(|| format!("cannot read the list of host tests:\n{listing}"))
}

/// A command for each module's part of the host tests that have these names.
fn by_module(packages: &Path, mut names: Vec<String>) -> Result<Vec<Command>> {
    names.sort_by_key(|name| !LONGEST.iter().any(|start| name.starts_with(start)));
    let module = |name: &str| Some(name.rsplit_once("::")?.0.to_owned());
    let modules = names.chunk_by(|one, next| module(one) == module(next));
    modules.map(|names| exactly(packages, names)).collect()
}

fn exactly(packages: &Path, names: &[String]) -> Result<Command> {
    let mut command = host_tests(packages)?;
    // No test has the empty name, which keeps an empty list from running them all.
    command.args(["--exact", ""]).args(names);
    Ok(command)
}

fn fetch_tools(options: Options) -> Result<()> {
    tools::table::fetch_usual()?;
    vm::fetch(Kernel::named(vm::USUAL)?)?;
    if options.all {
        tools::table::fetch_further()?;
        KERNELS.iter().try_for_each(vm::fetch)?;
        vm::debian::root::fetch()?;
        vm::debian::kubernetes::fetch()?;
    }
    // Its build is a chore, but apt must have finished before the tests start.
    match options.lint {
        true => ebpf::toolchain::install_llvm(),
        false => Ok(()),
    }
}

/// Runs tests/host as root.
pub fn host(filter: &str) -> Result<()> {
    tools::table::fetch_usual()?;
    tools::table::fetch_further()?;
    failures::run(host_tests(&dist::native()?)?.arg(filter))
}

/// Runs tests/soak.rs as root.
pub fn soak(minutes: &str) -> Result<()> {
    ensure!(
        minutes.parse::<u32>().is_ok_and(|it| it >= 2),
        "a soak takes 2 or more whole minutes"
    );
    tools::table::fetch_usual()?;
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
