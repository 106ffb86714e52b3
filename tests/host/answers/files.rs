//! Profiles in files: ours and other tools', read with no daemon and no root.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use profiler_tests::{
    Daemon, Folded, Go, Namespace, Outcome, Pprof, Program, as_nobody, nest, profiler, run, tool,
};
use tempfile::TempDir;

use super::{column, source};

/// A folder that anybody may use, with a copy of the profiler.
struct Workspace(Program);

impl Workspace {
    fn new() -> Self {
        let workspace = Self(Program::copy(profiler().get_program(), "profiler"));
        fs::set_permissions(workspace.path(""), Permissions::from_mode(0o777)).unwrap();
        workspace
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().with_file_name(name)
    }

    fn ask(&self, args: &[&str]) -> Outcome {
        run(&mut as_nobody(
            self.0.command(args).current_dir(self.path("")),
        ))
    }

    fn record(&self, name: &str, command: &Command) {
        let mut record = profiler();
        record
            .args(["record", "-F", "4999", "-o"])
            .arg(self.path(name))
            .arg("--");
        run(&mut nest(record, command)).success();
    }
}

#[test]
fn a_gate_passes_an_unchanged_program_and_fails_twice_its_threshold() {
    let (workspace, job) = (
        Workspace::new(),
        Program::compile("job", "gcc", &["-O2", "answers/job.c"]),
    );
    let record = |extra: &str, count| {
        let names = (0..count).map(|at| format!("{extra}-{at}.{}", ["pb.gz", "folded"][at % 2]));
        Vec::from_iter(names.inspect(|name| workspace.record(name, &job.command(&[extra]))))
    };
    // With 14.3 more in 100, `validate` goes from 20% to 30%.
    let (same, slower) = (record("0", 15), record("15", 3));
    // At this rate, a virtual machine's interrupts take from 0 to 5% of a run, as its host pleases.
    let gate = |base: &str, file: &str| {
        workspace.ask(&["diff", base, file, "--hide=_[k]", "--fail-above", "5%"])
    };
    let pairs = (0..same.len()).flat_map(|at| (0..at).map(move |base| (base, at)));
    let statuses = Vec::from_iter(
        pairs
            .take(100)
            .map(|(base, at)| gate(&same[base], &same[at]).status.code()),
    );
    assert!(
        statuses.iter().filter(|&&it| it == Some(0)).count() >= 99,
        "{statuses:?}"
    );
    for (base, file) in same.iter().zip(slower.iter().cycle()) {
        let outcome = gate(base, file);
        assert_eq!(outcome.status.code(), Some(3), "{outcome:?}");
        assert!(outcome.stderr.contains("validate"), "{outcome:?}");
    }

    let flags = ["--absolute", "--sort=total", "--json", "-o", "diff.svg"];
    let diff = workspace
        .ask(&[&["diff", &same[0], &slower[0]], &flags[..]].concat())
        .json();
    let validate = column(&diff["functions"], "name")
        .iter()
        .position(|&it| it == "validate");
    let validate = &diff["functions"][validate.unwrap()];
    let [own, base, whole] = [
        &validate["total"],
        &validate["base_total"],
        &diff["base"]["total"],
    ]
    .map(|it| it["value"].as_f64().unwrap());
    assert!((validate["change"].as_f64().unwrap() - 100.0 * (own - base) / whole).abs() < 1e-6);
    assert!(
        fs::read_to_string(workspace.path("diff.svg"))
            .unwrap()
            .contains("validate")
    );

    let nothing = [
        "diff",
        &same[0],
        &same[2],
        "--fail-above=5%",
        "--focus=absent",
    ];
    workspace.ask(&nothing).assert_fails(1, &["no samples"]);
    for flag in ["--by=absent", "--show=absent"] {
        let nothing = [&nothing[..4], &[flag]].concat();
        workspace
            .ask(&nothing)
            .assert_fails(1, &["nothing was compared"]);
    }
    workspace
        .ask(&["diff", &same[0], &same[1], "--absolute"])
        .assert_fails(1, &["only their shares"]);
    workspace
        .ask(&["diff", &same[0], &same[1], "--fail-above=0.05"])
        .assert_fails(2, &["5%"]);
    workspace
        .ask(&["top", &same[0], "--since=1h"])
        .assert_fails(2, &["read whole"]);
    workspace
        .ask(&["top", "absent.folded"])
        .assert_fails(1, &["absent.folded"]);
}

#[test]
fn py_spy_s_file_gives_its_functions_and_lines_and_becomes_pprof() {
    let workspace = Workspace::new();
    let mut spy = tool("py-spy");
    spy.args(["record", "-f", "raw", "-F", "-r", "500", "-o"])
        .arg(workspace.path("spy.txt"));
    spy.arg("--")
        .arg(tool("python3").get_program())
        .current_dir(source(""));
    spy.args(["-Bc", "import shop\nfor _ in range(60): shop.render_cart()"]);
    // It fails if its child is gone before it has waited for it, but has written the file by then.
    Namespace::create().run(&spy);
    let theirs = Folded::parse(&fs::read_to_string(workspace.path("spy.txt")).unwrap());
    let in_handler = theirs.count(|stack| {
        stack
            .user_frames()
            .any(|it| it.starts_with("render_cart ("))
    });
    assert!(in_handler > 20, "{theirs:?}");

    let top = workspace
        .ask(&["top", "spy.txt", "--json", "--show=^render_cart$"])
        .json();
    assert_eq!(column(&top["functions"], "name")[0], "render_cart");
    assert_eq!(top["functions"][0]["self"]["samples"], in_handler);
    workspace
        .ask(&["top", "spy.txt", "--frames=app"])
        .assert_fails(1, &["--full-filenames"]);
    workspace
        .ask(&["export", "spy.txt", "-o", "spy.pb.gz"])
        .success();
    let text = profiler_tests::pprof(&["-top", workspace.path("spy.pb.gz").to_str().unwrap()]);
    assert!(
        text.contains(&format!("of {} total", theirs.total())) && text.contains("render_cart"),
        "{text}"
    );
}

fn go_build(folder: &Path, profile: &str) -> String {
    let outcome = run(Go::Current
        .build(folder, false)
        .args(["-gcflags=-m", &format!("-pgo={profile}"), "-o"])
        .arg(folder.join("pgo"))
        .current_dir(source("pgo")));
    assert!(outcome.status.success(), "{}", outcome.stderr);
    outcome.stderr
}

#[test]
fn go_inlines_a_hot_call_because_of_the_daemon_s_profile() {
    let folder = TempDir::new().unwrap();
    let (folder, inlined) = (folder.path(), "inlining call to mix");
    assert!(!go_build(folder, "off").contains(inlined));

    let daemon = Daemon::start(&["-F", "499"]);
    let mut forever = tool("sh");
    let running = daemon.spawn(
        forever
            .args(["-c", "while :; do ./pgo; done"])
            .current_dir(folder),
    );
    daemon.export_settled("service=pgo", 300, |stack| stack.has("main.mix"));
    drop(running);
    let profile = folder.join("default.pgo");
    run(daemon
        .client("export")
        .args(["--where=service=pgo", "-o"])
        .arg(&profile))
    .success();
    assert!(Pprof::read(&profile).total() >= 300);
    let log = go_build(folder, profile.to_str().unwrap());
    assert!(log.contains(inlined), "{log}");
}
