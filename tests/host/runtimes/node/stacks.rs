//! Walks through V8's code find every caller, on every event.

use profiler_tests::{Node, Process, Program, Recording, Stack, Trace, record};

use super::{FURTHER, has_part, is_whole, usual, whole};
use crate::runtimes::recordings::waits_of;

fn assert_shares(release: u32) {
    let Recording { stacks, stdout, .. } = whole("2999", &Node::of(release).shop("", "shares 2"));
    let times = Vec::from_iter(
        stdout
            .lines()
            .next()
            .unwrap()
            .split(' ')
            .map(|it| it.parse::<f64>().unwrap()),
    );
    let functions = ["price", "tax", "大きさ"];
    let working = stacks.only(|stack| functions.iter().any(|it| stack.has(it)));
    working.assert_share(0.995, |stack| {
        stack.has("node::Start") && stack.calls(&["(anonymous shop.js:1)", "shares", "repeat"])
    });
    for (function, time) in functions.iter().zip(&times) {
        let found = working.share(|stack| stack.has(function));
        let measured = time / times.iter().sum::<f64>();
        assert!(
            (found - measured).abs() < 0.03,
            "{function}: {found} {measured}"
        );
    }
}

#[test]
fn shares_are_those_that_the_program_measures() {
    assert_shares(Node::USUAL);
}

#[test]
fn so_are_they_on_further_releases() {
    FURTHER.into_iter().for_each(assert_shares);
}

fn assert_deep(release: u32) {
    let node = Node::of(release);
    let depth = |stack: &Stack| {
        let levels = stack
            .frames
            .iter()
            .filter(|it| ["ping", "pong"].contains(&&***it));
        levels.count()
    };
    let stacks = whole("997", &node.shop("", "deep 1")).stacks;
    (stacks.only(|stack| stack.has("spin"))).assert_share(0.99, |stack| depth(stack) == 601);

    let stacks = record(
        &["-F", "499"],
        &node.shop("--no-opt --no-maglev", "too-deep 0.3"),
    )
    .stacks;
    (stacks.only(|stack| stack.has("spin")))
        .assert_share(0.95, |it| it.is_cut() && depth(it) > 1000);
}

#[test]
fn a_stack_is_whole_at_a_depth_of_600_and_cut_past_the_limit() {
    assert_deep(Node::USUAL);
}

#[test]
fn so_is_it_on_further_releases() {
    FURTHER.into_iter().for_each(assert_deep);
}

fn assert_mixed(release: u32) {
    let stacks = whole("1999", &Node::of(release).shop("", "mixed 2")).stacks;
    for (callee, caller) in [
        ("[webassembly]", "inWasm"),
        ("[regular expression]", "inRegexp"),
        ("PBKDF2", "inOpenssl"),
        ("JsonParseInternalizer", "inJson"),
        ("Builtins_ArrayTimSort", "inSort"),
        ("spin", "inGetter"),
    ] {
        let inside = stacks.only(|stack| has_part(stack, callee) && stack.has("mixed"));
        assert!(inside.total() > 5, "{callee}: {stacks:?}");
        inside.assert_share(0.8, |stack| stack.has(caller));
    }
    assert!(stacks.count(|it| it.has("inGarbage") && has_part(it, "CollectGarbage")) > 5);
}

#[test]
fn webassembly_regular_expressions_native_code_and_the_collector_keep_their_callers() {
    assert_mixed(Node::USUAL);
}

#[test]
fn so_do_they_on_further_releases() {
    FURTHER.into_iter().for_each(assert_mixed);
}

#[test]
fn an_add_on_has_c_and_javascript_in_the_order_of_their_calls() {
    let headers = format!("-I{}/include/node", usual().prefix.display());
    let flags = ["-O2", "-shared", "-fPIC", &headers, "node/addon.c"];
    let addon = Program::compile("addon.node", "gcc", &flags);
    let mut node = usual().shop("", "addon 1");
    let stacks = whole("997", node.env("ADDON", addon.path())).stacks;
    let at = |stack: &Stack, function| stack.frames.iter().position(|it| it == function);
    for (leaf, callers) in [
        ("in_c", &["addon", "down"][..]),
        ("spin", &["addon", "down", "napi_call_function", "up"]),
    ] {
        let working = stacks.only(|stack| stack.user_leaf() == Some(leaf));
        assert!(working.total() > 50, "{stacks:?}");
        working.assert_share(0.99, |stack| {
            let places = Option::<Vec<_>>::from_iter(callers.iter().map(|&it| at(stack, it)));
            places.is_some_and(|places| places.is_sorted())
        });
    }
}

#[test]
fn waits_tracepoints_and_counters_have_javascript_frames_too() {
    let node = Process::spawn(&mut usual().shop("", "waits 0"));
    for stacks in waits_of(&node) {
        stacks.assert_share(0.99, is_whole);
        stacks.assert_share(0.02, |stack| stack.has("waits") && stack.in_kernel());
    }

    let write = "syscalls:sys_enter_write";
    let trace = Trace::of(
        &format!("-e {write},page-faults -c 1"),
        &usual().shop("", "writes 0.5"),
    );
    assert!(
        trace
            .stacks(write)
            .count(|it| is_whole(it) && it.calls(&["writes", "repeat", "work", "writeSync"]))
            > 0
    );
    assert!(trace.stacks("page-faults").count(|it| it.has("writes")) > 0);
}
