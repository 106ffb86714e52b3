//! Walks through managed code find every caller.

use std::process::Command;

use profiler_tests::{Recording, Stack, record};

use super::{FURTHER, SPIN, callees, is_whole, shop, whole};

/// Also shows that the method's frame is there only once, after it has been replaced in its loop.
fn assert_shares(command: &Command) {
    let Recording { stacks, stdout, .. } = whole("2999", command);
    let times = Vec::from_iter(
        (stdout.lines().next().unwrap().split(' ')).map(|it| it.parse::<f64>().unwrap()),
    );
    let working = stacks.only(|stack| stack.has(SPIN));
    working.assert_share(0.995, |stack| {
        stack.has("__libc_start_main") && stack.calls(&["Store.Shop.Main", "Store.Shop.Shares"])
    });
    for (method, time) in ["Price", "Tax", "Größe"].iter().zip(&times) {
        let chain = ["Store.Shop.Shares", &format!("Store.Shop.{method}"), SPIN];
        let found = working.share(|stack| stack.calls(&chain) && !stack.calls(&[SPIN, SPIN]));
        let measured = time / times.iter().sum::<f64>();
        eprintln!("{method}: {found:.4} of the samples, and {measured:.4} of the time");
        assert!((found - measured).abs() < 0.03);
    }
}

#[test]
fn shares_are_those_that_the_program_measures() {
    assert_shares(&shop(10, "shares 1.5").1);
}

#[test]
fn so_are_they_on_further_releases() {
    FURTHER
        .iter()
        .for_each(|&it| assert_shares(&shop(it, "shares 1.5").1));
}

fn assert_deep(release: u32) {
    let depth = |stack: &Stack| {
        let is_level =
            |frame: &&String| ["Store.Shop.Ping", "Store.Shop.Pong"].contains(&&***frame);
        stack.frames.iter().filter(is_level).count()
    };
    let stacks = whole("997", &shop(release, "deep 1").1).stacks;
    (stacks.only(|stack| stack.has(SPIN))).assert_share(0.99, |stack| depth(stack) == 601);

    let stacks = record(&["-F", "499"], &shop(release, "too-deep 0.3").1).stacks;
    (stacks.only(|stack| stack.has(SPIN))).assert_share(0.95, |it| it.is_cut() && depth(it) > 1000);
}

#[test]
fn a_stack_is_whole_at_a_depth_of_600_and_cut_past_the_limit() {
    assert_deep(10);
}

#[test]
fn so_is_it_on_further_releases() {
    FURTHER.into_iter().for_each(assert_deep);
}

/// Without tiers, methods are optimised at once, and calls of interfaces go through stubs.
fn assert_calls(release: u32, is_tiered: &str) {
    const CHAIN: [&str; 5] = ["Take", "Saving", "Growing", "Frameless", "Leaf"];
    let (_folder, mut command) = shop(release, "calls 1");
    let stacks = whole("2999", command.env("DOTNET_TieredCompilation", is_tiered)).stacks;
    let is_in_calls = |it: &str| it.starts_with("Store.Calls.");
    let calling = stacks.only(|stack| {
        stack
            .user_leaf()
            .is_some_and(|it| is_in_calls(it) || it == "[stub]")
            && stack.frames.iter().any(|it| is_in_calls(it))
    });
    calling.assert_share(1.0, |stack| {
        let mut callees = callees(stack, "Store.Calls.Run");
        callees.pop_if(|it| *it == "[stub]");
        // The constructors run once. The runtime calls them, through a stub.
        stack.has("Store.Calls..cctor")
            || callees
                .last()
                .is_some_and(|it| it.starts_with("libcoreclr.so"))
            || (stack.calls(&["Store.Shop.Repeat", "Store.Calls.Run"])
                && callees.len() <= CHAIN.len()
                && (callees.iter().zip(CHAIN)).all(|(found, it)| found.ends_with(it)))
    });
    for leaf in CHAIN
        .into_iter()
        .chain((is_tiered == "0").then_some("[stub]"))
    {
        assert!(
            calling.count(|it| it.user_leaf().unwrap().ends_with(leaf)) > 5,
            "{leaf}: {calling:?}"
        );
    }
}

#[test]
fn no_prologue_or_epilogue_or_stub_skips_a_caller() {
    assert_calls(10, "0");
}

#[test]
fn nor_does_one_on_further_releases() {
    for release in FURTHER {
        assert_calls(release, "0");
    }
    (8..=10).for_each(|release| assert_calls(release, "1"));
}

/// Without tiers, precompiled methods are never replaced.
pub fn assert_parse(command: &mut Command) {
    const CHAIN: [&str; 5] = [
        "Store.Shop.Repeat",
        "Store.Calls.Parse",
        "System.Version.ParseVersion",
        "System.Number.TryParseBinaryIntegerStyle",
        "System.Number.IsWhite",
    ];
    let stacks = whole("2999", command.env("DOTNET_TieredCompilation", "0")).stacks;
    let parsing = stacks.only(|stack| stack.has(CHAIN[0]));
    for depth in 2..=CHAIN.len() {
        let within = parsing.only(|stack| stack.has(CHAIN[depth - 1]));
        assert!(within.total() > 10, "{parsing:?}");
        within.assert_share(1.0, |stack| stack.calls(&CHAIN[..depth]));
    }
}

#[test]
fn nor_does_one_in_precompiled_code() {
    assert_parse(&mut shop(10, "parse 1").1);
}

#[test]
fn nor_in_that_of_further_releases() {
    FURTHER
        .iter()
        .for_each(|&it| assert_parse(&mut shop(it, "parse 1").1));
}

/// Exceptions, collections and emitted code, beside the compiler's thread.
fn assert_mixed(release: u32) {
    let stacks = whole("1999", &shop(release, "mixed 1.5").1).stacks;
    let has = |part: &'static str| move |it: &Stack| it.frames.iter().any(|it| it.contains(part));
    for part in [
        "libclrjit.so",
        "_TryMatchAtCurrentPosition",
        "System.Text.Json.",
    ] {
        assert!(stacks.count(has(part)) > 10, "{part}: {stacks:?}");
    }
    let catching = stacks.only(|it| {
        it.calls(&["Store.Shop.Fail", SPIN]) && it.has("System.Int32.Parse") | has("Throw")(it)
    });
    catching.assert_share(0.99, |stack| {
        stack.calls(&["Store.Shop.Mixed", "Store.Shop.Fail"])
    });
}

#[test]
fn exceptions_and_emitted_code_are_whole() {
    assert_mixed(10);
}

#[test]
fn so_are_those_of_further_releases() {
    FURTHER.into_iter().for_each(assert_mixed);
}

fn assert_faults(release: u32) {
    let stacks = record(&["-F", "499"], &shop(release, "faults 0.5").1).stacks;
    (stacks.only(|stack| stack.has(SPIN))).assert_share(0.99, |stack| {
        let frames = stack.frames.iter().filter(|&it| it == "Store.Shop.Fault");
        is_whole(stack) && stack.has("Store.Shop.Main") && frames.count() == 2
    });
}

#[test]
fn the_handler_of_a_null_reference_stands_on_the_method_that_faulted() {
    assert_faults(10);
}

#[test]
fn so_does_that_of_further_releases() {
    FURTHER.into_iter().for_each(assert_faults);
}
