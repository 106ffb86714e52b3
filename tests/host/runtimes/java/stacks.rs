//! Walks through the JVM's code find every caller.

use profiler_tests::{Jdk, Program, Recording, Stack, record};

use super::{SPIN, shop, whole};

fn assert_shares(release: u32) {
    let classes = shop();
    let Recording { stacks, stdout, .. } = whole(
        "2999",
        &Jdk::of(release).java(&classes, "shop.Shop shares 2"),
    );
    let times = stdout.lines().next().unwrap().split(' ');
    let times = Vec::from_iter(times.map(|it| it.parse::<f64>().unwrap()));
    let working = stacks.only(|stack| stack.has(SPIN));
    let lambda = ["shop.Shop.shares", "shop.Shop$$Lambda.applyAsInt"];
    working.assert_share(0.995, |stack| {
        stack.has("JavaMain") && stack.has("shop.Shop.main") && stack.calls(&lambda)
    });
    for (method, time) in ["price", "tax", "größe"].iter().zip(&times) {
        let found = working.share(|stack| stack.calls(&[&format!("shop.Shop.{method}"), SPIN]));
        let measured = time / times.iter().sum::<f64>();
        assert!(
            (found - measured).abs() < 0.03,
            "{method}: {found} {measured}"
        );
    }
}

#[test]
fn shares_are_those_that_the_program_measures() {
    assert_shares(17);
}

#[test]
fn so_are_they_on_further_jdks() {
    [8, 11, 21, 25].into_iter().for_each(assert_shares);
}

fn assert_deep(release: u32) {
    let (jdk, classes) = (Jdk::of(release), shop());
    let depth = |stack: &Stack| {
        let is_level = |frame: &&String| ["shop.Shop.ping", "shop.Shop.pong"].contains(&&***frame);
        stack.frames.iter().filter(is_level).count()
    };
    let stacks = whole("997", &jdk.java(&classes, "shop.Shop deep 1")).stacks;
    (stacks.only(|stack| stack.has(SPIN))).assert_share(0.995, |stack| depth(stack) == 601);

    let java = jdk.java(&classes, "-Xint shop.Shop too-deep 0.3");
    let stacks = record(&["-F", "499"], &java).stacks;
    (stacks.only(|stack| stack.has(SPIN))).assert_share(0.95, |it| it.is_cut() && depth(it) > 1000);
}

#[test]
fn a_stack_is_whole_at_a_depth_of_600_and_cut_past_the_limit() {
    assert_deep(17);
}

#[test]
fn so_is_it_on_further_jdks() {
    [8, 11, 21, 25].into_iter().for_each(assert_deep);
}

/// Stubs, barriers, exceptions and calls of C, beside the collector's and the compilers' threads.
fn assert_mixed(release: u32, collector: &str) {
    let (classes, arguments) = (shop(), format!("-XX:+Use{collector}GC shop.Shop mixed 1.2"));
    let stacks = whole("997", &Jdk::of(release).java(&classes, &arguments)).stacks;
    let has = |part: &'static str| move |it: &Stack| it.frames.iter().any(|it| it.contains(part));
    for thread in ["CompileBroker::compiler_thread_loop", "shop.Shop.mixed"] {
        assert!(stacks.count(has(thread)) > 20, "{thread}: {stacks:?}");
    }
    let in_stub = stacks.only(|stack| stack.user_leaf().is_some_and(|it| it.starts_with("[Stub")));
    in_stub.assert_share(0.9, |stack| stack.has("shop.Shop.mixed"));
    // Most of that is the digest. Its call has no record, and the nearest is of some other method.
    in_stub.assert_share(0.75, |stack| !has("java.lang.Integer.")(stack));
}

#[test]
fn stacks_are_whole_with_each_collector() {
    for (release, collector) in [(17, "Parallel"), (17, "G1"), (25, "Z")] {
        assert_mixed(release, collector);
    }
}

#[test]
fn so_are_they_with_each_on_further_jdks() {
    for release in [8, 11, 21, 25] {
        assert_mixed(release, "G1");
        assert_mixed(release, "Parallel");
    }
    assert_mixed(17, "Z");
    assert_mixed(21, "Z");
}

fn assert_virtual(release: u32) {
    let classes = shop();
    let stacks = whole(
        "997",
        &Jdk::of(release).java(&classes, "shop.Shop virtual 1.5"),
    )
    .stacks;
    let carrier = [
        "java.lang.VirtualThread.runContinuation",
        "jdk.internal.vm.Continuation.run",
    ];
    let is_carried = |stack: &Stack| stack.has("start_thread") && stack.calls(&carrier);
    for method in ["shop.Virtual.steady", "shop.Virtual.yielding"] {
        (stacks.only(|it| it.has(method) && it.has(SPIN))).assert_share(0.99, is_carried);
    }
    // Frames that are missing from the stack are said to be.
    let yielding = stacks.only(|stack| stack.has("shop.Virtual.yielding") && is_carried(stack));
    yielding.assert_share(1.0, |stack| {
        stack.has("java.lang.VirtualThread.run") || stack.has("[frames in the heap]")
    });
}

#[test]
fn a_virtual_thread_stands_on_its_carrier() {
    assert_virtual(25);
}

#[test]
fn so_does_it_on_a_further_jdk() {
    assert_virtual(21);
}

/// The frames of the first compiler are large, so the stub that thaws 200 of them has a large one.
/// Under a hundredth of the samples are in it, so it takes a long run to have enough on a busy machine.
#[test]
fn a_deep_virtual_thread_stands_on_its_carrier_while_it_is_thawed() {
    let (classes, args) = (shop(), "-XX:TieredStopAtLevel=1 shop.Shop virtual 10");
    let stacks = record(&["-F", "4999"], &Jdk::of(25).java(&classes, args)).stacks;
    let thawing = stacks.only(|stack| stack.frames.iter().any(|it| it.starts_with("thaw<")));
    thawing.assert_share(0.8, |stack| stack.has("start_thread"));
}

#[test]
fn a_program_that_embeds_the_jvm_has_c_and_java_in_the_order_of_their_calls() {
    let (home, classes) = (Jdk::of(17).home.display().to_string(), shop());
    let flags = format!("-O2 -I{home}/include -I{home}/include/linux java/native.c");
    let build = |name, more: String| {
        Program::compile(
            name,
            "gcc",
            &Vec::from_iter(format!("{flags} {more}").split(' ')),
        )
    };
    let library = build("native.so", "-shared -fPIC".into());
    let server = format!("{home}/lib/server");
    let program = build(
        "embedded",
        format!("-DEMBED -L{server} -Wl,-rpath,{server} -ljvm"),
    );
    let mut embedded = program.command(&[]);
    embedded.arg(classes.path()).args(["native", "1"]);
    let stacks = whole("997", embedded.arg(library.path())).stacks;
    let down = [
        "shop.Native.run",
        "shop.Native.down",
        "Java_shop_Native_down",
    ];
    let up = [
        "JavaCalls::call_helper",
        "shop.Native.up",
        "shop.Shop.price",
    ];
    for leaf in ["in_c", SPIN] {
        let working = stacks.only(|stack| stack.user_leaf() == Some(leaf));
        assert!(working.total() > 50, "{stacks:?}");
        working.assert_share(0.99, |stack| {
            stack.frames[0] == "_start" && stack.calls(&down) && (leaf != SPIN || stack.calls(&up))
        });
    }
}
