//! The labels that programs set on their threads, with the `custom-labels` crate and in Go.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use profiler_tests::{
    Daemon, Go, Namespace, Process, Program, fetched, nest, profiler, run, tool, wait_for,
};
use serde_json::{Value, json};
use tempfile::TempDir;

const FSYNC: &str = "syscalls:sys_enter_fsync";
const EXPORTS: &str = "-Wl,--export-dynamic-symbol=custom_labels_*";

fn library_source(file: &str) -> String {
    let path = fetched("custom-labels").join("src").join(file);
    path.display().to_string()
}

/// labelled.cc, with `more` for the compiler.
fn labelled(name: &str, more: &[&str]) -> Program {
    let flags = ["-O1", "-pthread", "-I", &library_source(""), "labelled.cc"];
    Program::compile(name, "g++", &[&flags, more].concat())
}

fn with_labels_in_program() -> Program {
    labelled("labelled", &[&library_source("customlabels.cpp"), EXPORTS])
}

/// The program, and its library.
fn with_labels_in_library() -> (Program, Program) {
    let source = library_source("customlabels.cpp");
    let flags = ["-shared", "-fPIC", "-mtls-dialect=gnu2", &source];
    let library = Program::compile("libcustomlabels.so", "g++", &flags);
    let program = labelled("labelled", &[library.path().to_str().unwrap()]);
    (program, library)
}

/// Each sample of a command, in order.
fn samples(flags: &[&str], command: &Command) -> Vec<Value> {
    let mut record = profiler();
    record.arg("record").args(flags);
    record.args(["--format=jsonl", "-o", "-", "--"]);
    let lines = run(&mut nest(record, command)).success();
    let sample = |line| serde_json::from_str(line).unwrap();
    lines.lines().map(sample).collect()
}

fn is_in(sample: &Value, function: &str) -> bool {
    (sample["stack"].as_array().unwrap()).contains(&function.into())
}

/// The labels of each call of fsync, by its descriptor.
fn calls(flags: &[&str], command: &Command) -> BTreeMap<u64, Vec<Value>> {
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    for mut sample in samples(&[&["-e", FSYNC, "--regs=di"], flags].concat(), command) {
        let descriptor = sample["regs"]["di"].as_u64().unwrap();
        let labels = sample.as_object_mut().unwrap().remove("labels");
        (calls.entry(descriptor).or_default()).push(labels.unwrap_or(json!({})));
    }
    calls
}

#[test]
fn cpu_time_is_shared_out_by_label() {
    let (in_library, _library) = with_labels_in_library();
    let source = library_source("customlabels.cpp");
    let unexported = labelled("labelled", &[&source, "-static"]);
    for program in [unexported, in_library] {
        let flags = ["-F", "999", "-e", "cpu-clock", "-e", FSYNC];
        let all = samples(&flags, &program.command(&["shares", "0.6"]));
        // A library's labels begin once it has been found.
        let first = all.iter().position(|it| it["labels"]["tenant"].is_string());
        let later = &all[first.expect("a sample has labels")..];
        assert!(later.len() > all.len() / 2, "they began at {first:?}");
        for (function, tenant, share) in [
            ("red", json!("red"), 0.6),
            ("blue", json!("blue"), 0.2),
            ("plain", Value::Null, 0.2),
        ] {
            for sample in later.iter().filter(|sample| is_in(sample, function)) {
                assert_eq!(sample["labels"]["tenant"], tenant, "{sample}");
            }
            let found = later.iter().filter(|it| it["labels"]["tenant"] == tenant);
            let found = found.count() as f64 / later.len() as f64;
            assert!((found - share).abs() < 0.1, "{tenant} has {found}");
        }
        let of_child = all.iter().find(|sample| sample["event"] == FSYNC);
        assert_eq!(of_child.unwrap()["labels"]["tenant"], "heir");
    }
}

#[test]
fn every_source_has_them_from_the_first_sample() {
    let program = with_labels_in_program();
    let uprobe = format!("uprobe:{}:serve", program.path().display());
    let events = [FSYNC, &uprobe, "page-faults", "off-cpu"];
    let command = program.command(&["events"]);
    // Waits take no period.
    let mut all = samples(
        &["-c1", "-e", FSYNC, "-e", &uprobe, "-epage-faults"],
        &command,
    );
    all.extend(samples(&["-eoff-cpu"], &command));
    for event in events {
        let served = (all.iter()).filter(|it| it["event"] == event && is_in(it, "serve"));
        let labels = Vec::from_iter(served.map(|sample| sample["labels"].clone()));
        // A sleep may be over before its thread has left the CPU.
        let least = if event == "off-cpu" { 10 } else { 20 };
        assert!(labels.len() >= least, "{event}: {labels:?}");
        assert_eq!(labels, vec![json!({"tenant": "red"}); labels.len()]);
    }
}

#[test]
fn they_are_cut_bounded_and_never_nonsense() {
    let calls = calls(&[], &with_labels_in_program().command(&["texts"]));
    let texts = json!({"long": "0".repeat(62), "bytes": "a\u{fffd}\u{1b}", "user_name_": "ann"});
    assert_eq!(calls[&1001], [texts]);
    assert_eq!(
        calls[&1002],
        [json!({"tenant": "forged", "zone": "forged"})]
    );
    let kept = (0..16).map(|n| (format!("k{n:02}"), "v"));
    let kept = Value::from_iter(kept.chain([("thread_labels".into(), "[other]")]));
    assert_eq!(calls[&1003], [kept]);
    assert_eq!(calls[&1004], vec![json!({}); 6]);

    let request = |n: u32| match n {
        ..1024 => json!({"request": n.to_string()}),
        _ => json!({"request": "[other]"}),
    };
    assert_eq!(calls[&1005], Vec::from_iter((0..1500).map(request)));
    // Another process has room of its own.
    assert_eq!(calls[&1006], [json!({"request": "1499"})]);
}

#[test]
fn a_layout_holds_for_its_own_program_alone() {
    let program = with_labels_in_program();
    // The same but for the version of the ABI, so the first one's layout would fit it.
    let other = Program::copy(program.path(), "other");
    let symbols = run(tool("objdump").args(["-DF", "-j.data"]).arg(other.path())).success();
    let line = "<custom_labels_abi_version> (File Offset: 0x";
    let offset = symbols.split(line).nth(1).unwrap().split(')').next();
    let mut bytes = fs::read(other.path()).unwrap();
    bytes[usize::from_str_radix(offset.unwrap(), 16).unwrap()] = 2;
    fs::write(other.path(), bytes).unwrap();

    let mut command = program.command(&["exec"]);
    (command.arg(other.path()).arg("exec")).args([program.path(), Path::new("exec")]);
    let own = json!({"program": "labelled"});
    assert_eq!(calls(&[], &command)[&1000], [own.clone(), json!({}), own]);
}

/// The values that a label has in a selection, with their samples.
fn values(daemon: &Daemon, key: &str, selection: &[&str]) -> BTreeMap<String, f64> {
    let top = daemon.top(&[&["--by", key, "-n=0"], selection].concat());
    let values = top["labels"][0]["values"].as_array().into_iter().flatten();
    let pair = |it: &Value| {
        let value = it["value"].as_str().unwrap_or_default();
        (value.into(), it["amount"]["samples"].as_f64().unwrap())
    };
    values.map(pair).collect()
}

#[test]
fn the_daemon_keeps_the_chosen_keys_and_its_own_labels() {
    let program = with_labels_in_program();
    let (in_library, _library) = with_labels_in_library();
    let namespace = Namespace::create();
    let waiting = [&program, &in_library].map(|it| namespace.spawn(&it.command(&["wait"])));
    wait_for("four threads to wait", || {
        let is_ready = |it: &Process| it.stdout().lines().count() == 2;
        waiting.iter().all(is_ready).then_some(())
    });
    let settings = [
        "-F499",
        "-ecpu-clock",
        "-ewall",
        "-e",
        FSYNC,
        "--label=zone=west",
        "--thread-label=tenant,user_name_,k19",
    ];
    let daemon = Daemon::start_in(&namespace, &settings);
    // These threads have not run since before the daemon.
    for process in &waiting {
        let own = format!("--where=pid={}", process.pid());
        wait_for("the labels of both waiting threads", || {
            let tenants = values(&daemon, "tenant", &["--event=wall", &own]);
            (tenants.contains_key("blue") && tenants.contains_key("red")).then_some(())
        });
    }
    daemon.spawn(&program.command(&["texts"])).wait().success();
    let shares = daemon.spawn(&program.command(&["shares", "0.8"]));
    let own = format!("--where=pid={}", shares.pid());
    shares.wait().success();
    daemon.wait_for_windows(2);

    let tenants = values(&daemon, "tenant", &[&own]);
    let total: f64 = tenants.values().sum();
    assert!((tenants["red"] / total - 0.6).abs() < 0.1, "{tenants:?}");
    assert!((tenants["blue"] / total - 0.2).abs() < 0.1, "{tenants:?}");
    let blue = daemon.export(&[&own, "--where=tenant=blue"]);
    assert_eq!(blue.total() as f64, tenants["blue"]);
    assert!(values(&daemon, "turn", &[]).keys().all(String::is_empty));

    let event = format!("--event={FSYNC}");
    let one = |value: &str| BTreeMap::from([(value.to_owned(), 1.0)]);
    for (matcher, key, value) in [
        ("tenant=forged", "zone", "west"),
        ("tenant=forged", "uid", "0"),
        ("user_name_=ann", "comm", "labelled"),
        ("k19=v", "comm", "labelled"),
    ] {
        let found = values(&daemon, key, &[&event, "--where", matcher]);
        assert_eq!(found, one(value), "{matcher}");
    }
    daemon.ledger().assert_balances();
}

/// Builds tests/programs/tenants in several ways, and checks the labels of each of its calls.
fn assert_go_has_labels(go: Go, version: &str) {
    let folder = TempDir::new().unwrap();
    let build = |name: &str, has_cgo, flags: &[&str]| {
        let program = folder.path().join(name);
        run(go
            .build(&folder, has_cgo)
            .args(flags)
            .arg("-o")
            .arg(&program)
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/programs/tenants")))
        .success();
        program
    };
    let stripped = build("stripped", false, &["-ldflags=-s -w"]);
    let with_c = build("with-c", true, &["-ldflags=-s -w"]);
    // With a version from the future, only its DWARF tells the layout.
    let future = build("future", false, &[]);
    let mut bytes = fs::read(&future).unwrap();
    let info = (bytes.windows(14)).position(|it| it == b"\xff Go buildinf:");
    let stated = &mut bytes[info.unwrap() + 33..][..6];
    assert!(stated.starts_with(version.as_bytes()));
    stated.copy_from_slice(b"go1.99");
    fs::write(&future, bytes).unwrap();

    let red = json!({"tenant": "red", "http.route": "/cart"});
    let many = (0..13).map(|n| (format!("k{n}"), format!("v{n}")));
    let many = Value::from_iter(many.chain([("tenant".into(), "many".into())]));
    let expected = BTreeMap::from([
        (1000, vec![json!({}); 50]),
        (1001, vec![red; 300]),
        (1002, vec![many; 100]),
    ]);
    for program in [stripped, with_c, future] {
        let found = calls(&[], &Command::new(&program));
        assert!(found == expected, "{}: {found:?}", program.display());
    }
}

#[test]
fn go_has_them_in_a_map_up_to_1_23() {
    assert_go_has_labels(Go::Debian, "go1.19");
}

#[test]
fn go_has_them_in_a_slice_since_1_24() {
    assert_go_has_labels(Go::Current, "go1.2");
}
