//! Ruby, from the command line and under Puma.

use profiler_tests::{
    Daemon, Folded, Interpreter, Namespace, Program, Recording, fetched, nest, run, tool,
};
use tempfile::TempDir;

use super::super::assert_new_code_is_cut;
use super::{
    Spelling, assert_busy, assert_nonsense_costs_only_its_frames, assert_own_frames, assert_serves,
    assert_shapes, assert_unknown_version, assert_waits, load, passes, patched, record_whole,
};

const SPELLING: Spelling = Spelling {
    prefix: "Object#",
    top: "<main>",
    between: &[
        "Hash#each_key",
        "block in Object#handle",
        "Integer#times",
        "block (2 levels) in Object#handle",
    ],
};

fn assert_ruby_shapes(ruby: Interpreter) -> Folded {
    let blocks = [
        "Shop::Cart#each_item",
        "Array#each_index",
        "block in Shop::Cart#each_item",
        "Hash#each_key",
        "block (2 levels) in Shop::Cart#each_item",
    ];
    let chains = [
        &["_start", "<main>", "Shop::Counts#größe_λ"][..],
        &["_start", "<main>", "Shop::Cart.open"],
        &blocks,
        &[
            "<main>",
            "Object#through_c",
            "StringIO#each_line",
            "block in Object#through_c",
        ],
        &[
            "_start",
            "<main>",
            "Kernel#fork",
            "block in <main>",
            "Object#in_a_fork",
        ],
        &["start_thread", "Object#in_a_thread"],
        &["block in <main>", "Object#in_a_fiber"],
    ];
    let stacks = assert_shapes(ruby, "Object#burn", &chains);
    stacks
        .only(|it| it.has("Object#burn"))
        .assert_share(0.5, |it| {
            it.calls(&["Object#burn", "String#sum"]) || it.calls(&["Object#burn", "String#*"])
        });
    stacks
}

#[test]
fn shares_and_deep_stacks_are_right_also_in_compiled_code() {
    for ruby in [
        Interpreter::RUBY,
        Interpreter::fetched("ruby-4.0").with("--yjit"),
    ] {
        assert_busy(ruby, &SPELLING);
    }
}

#[test]
fn blocks_threads_fibers_c_and_the_collector_are_woven_as_they_ran() {
    assert_ruby_shapes(Interpreter::RUBY);
    // This build names its own functions.
    let stacks = assert_ruby_shapes(Interpreter::fetched("ruby-4.0"));
    let through_c = [
        "StringIO#each_line",
        "strio_each",
        "block in Object#through_c",
    ];
    (stacks.only(|it| it.has(through_c[2]))).assert_share(0.97, |it| it.calls(&through_c));
    let collects = |frame: &String| frame.starts_with("gc_sweep");
    let collecting = stacks.only(|it| it.has("Object#litter") && it.frames.iter().any(collects));
    assert!(collecting.total() >= 3, "{stacks:?}");
}

/// From 3.3 on, it exports neither its loop nor its thread's context.
#[test]
fn a_stripped_library_gives_the_same_frames() {
    let libraries = fetched("ruby-4.0").join("lib");
    let stripped = Program::copy(libraries.join("libruby.so.4.0"), "libruby.so.4.0");
    run(tool("strip").arg(stripped.path())).success();
    let (ruby, mut env) = (
        Interpreter::fetched("ruby-4.0").running("busy", &["0.2", "0", super::PAUSE]),
        tool("env"),
    );
    env.arg(format!("LD_PRELOAD={}", stripped.path().display()));
    env.arg(format!("LD_LIBRARY_PATH={}", libraries.display()));
    let (stacks, _) = record_whole(&["-F", "997"], &nest(env, &ruby));
    let chain = [
        &["<main>", "Object#descend", "Object#handle"],
        SPELLING.between,
    ]
    .concat();
    let busy = stacks.only(|it| it.calls(&chain));
    assert!(busy.total() >= 120, "{stacks:?}");
    assert_eq!(busy.count(|it| it.has("rb_ec_exec_node")), 0);
    // Its loop is left out, so much of the time is in no function of its own.
    busy.assert_share(0.2, |it| {
        it.user_leaf().is_some_and(|it| it.starts_with("Object#"))
    });
}

#[test]
fn further_versions_pass_the_same_tests() {
    let fetched = ["ruby-3.2", "ruby-3.3", "ruby-3.4", "ruby-4.0"].map(Interpreter::fetched);
    let compiled =
        [Interpreter::RUBY, fetched[1], fetched[2], fetched[3]].map(|it| it.with("--yjit"));
    for ruby in fetched.into_iter().chain(compiled) {
        assert_busy(ruby, &SPELLING);
        assert_ruby_shapes(ruby);
    }
    assert_busy(fetched[3].with("--zjit"), &SPELLING);
    assert_busy(Interpreter::RUBY_3_3, &SPELLING);
}

/// It samples at the kernel's ticks, so it needs a long run.
#[test]
fn further_its_shares_are_those_that_stackprof_finds() {
    let script = "require 'stackprof'
        frames = StackProf.run(mode: :cpu, interval: 1000) { load ARGV.shift }[:frames].values
        puts %w[heavy medium light].map { |hot| frames.find { _1[:name] == 'Object#' + hot }[:total_samples] }";
    let mut ruby = tool("ruby3.1");
    ruby.args(["-e", script])
        .arg(Interpreter::RUBY.source("busy"))
        .arg("15");
    let (stacks, Recording { stdout, .. }) = record_whole(&["-F", "997"], &ruby);
    let theirs = Vec::from_iter(
        stdout
            .lines()
            .skip(2)
            .take(3)
            .map(|it| it.parse::<f64>().unwrap()),
    );
    let ours =
        ["heavy", "medium", "light"].map(|hot| stacks.count(|it| it.has(&SPELLING.of(hot))) as f64);
    for at in 0..3 {
        let shares = [&ours[..], &theirs].map(|counts| counts[at] / counts.iter().sum::<f64>());
        println!("{shares:.4?}");
        assert!((shares[0] - shares[1]).abs() < 0.03, "{ours:?} {theirs:?}");
    }
}

#[test]
fn a_thread_that_was_blocked_before_the_start_has_its_frames() {
    let code = ["-e", "def idle = ($stdout.syswrite('ready'); sleep); idle"];
    assert_waits(Interpreter::RUBY, code, "Object#idle");
}

#[test]
fn nonsense_in_its_frames_costs_only_those() {
    let mut ruby = Interpreter::RUBY.command();
    ruby.args([
        "-e",
        "sleep 0.2; [[[1]]].each { |a| a.each { |b| b.each { Process.ppid } } }",
    ]);
    assert_nonsense_costs_only_its_frames(ruby);
}

#[test]
fn an_unknown_version_keeps_its_native_stacks_and_says_why() {
    let (name, versions) = ("libruby-3.1.so.3.1", [b"\x003.1.2\0", b"\09.9.9\0"]);
    let path = format!("/usr/lib/x86_64-linux-gnu/{name}");
    let future = patched(&path, name, versions.map(|it| &it[..]));
    let mut ruby = Interpreter::RUBY.running("busy", &["0.2"]);
    ruby.env("LD_LIBRARY_PATH", future.path().parent().unwrap());
    assert_unknown_version(&ruby, "Ruby 9.9.9", "Object#heavy");
}

#[test]
fn sinatra_under_puma_is_whole_and_named_after_its_folder() {
    let (namespace, folder) = (Namespace::create(), TempDir::new().unwrap());
    let (shop, socket) = (
        folder.path().join("shop"),
        format!("{}/socket", folder.path().display()),
    );
    std::fs::create_dir(&shop).unwrap();
    let mut puma = tool("puma");
    puma.args([
        "-w2",
        "-t2:2",
        "--preload",
        "-e",
        "production",
        "-b",
        &format!("unix://{socket}"),
    ]);
    puma.arg(Interpreter::RUBY.source("config").with_extension("ru"));
    let puma = namespace.spawn(puma.current_dir(&shop));
    puma.wait_for_output("booted");

    let daemon = Daemon::start_in(&namespace, &["-F", "997"]);
    let _client = namespace.spawn(&load(&socket));
    assert_serves(&daemon, "shop", |it| {
        passes(
            it,
            &[
                "start_thread",
                "Puma::Request#handle_request",
                "Sinatra::Base#call",
            ],
        )
    });
    assert_own_frames(
        &daemon,
        "shop",
        "Shop#items",
        &["Sinatra::Base#call", "Range#each"],
    );
}

/// The new code is the innermost frame, which must not be mistaken for one that is half written.
#[test]
fn new_code_that_finds_the_ring_half_full_is_cut_for_that_reason() {
    let script = "$left = -1
trap('USR1') { $left = 300 }
def known = (i = 0; i += 1 while i < 50000; sleep 0.002)
while $left != 0
  known
  eval('i = 0; i += 1 while i < 200000', binding, ($left -= 1).to_s.rjust(2000)) if $left > 0
end
puts 'done'";
    assert_new_code_is_cut(tool("ruby").args(["-e", script]), "comm=ruby");
}
