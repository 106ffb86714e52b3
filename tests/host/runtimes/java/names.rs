//! Methods have their names and lines, and never those of other code.

use profiler_tests::{Jdk, Recording, Stack, nest, record, tool};

use super::{SPIN, is_whole, shop, whole};
use crate::runtimes::recordings::locations_of;

#[test]
fn a_jvm_that_writes_a_perf_map_has_the_same_names() {
    let options = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
    let (classes, mut shell) = (shop(), tool("sh"));
    shell.args(["-c", r#""$@" & wait && rm /tmp/perf-$!.map"#, "sh"]);
    let java = Jdk::of(17).java(&classes, &format!("{options} shop.Shop shares 1"));
    let stacks = whole("997", &nest(shell, &java)).stacks;
    stacks.assert_share(0.25, |stack| stack.calls(&["shop.Shop.price", SPIN]));
}

fn assert_lines(release: u32, options: &str) {
    let classes = shop();
    let java = Jdk::of(release).java(&classes, &format!("{options} shop.Shop shares 0.7"));
    let source = include_str!("../../../programs/java/shop/Shop.java");
    let locations = locations_of("499", &java);
    for method in ["price", "shares", "spin"] {
        let marked = source
            .lines()
            .position(|it| it.ends_with(&format!("line of {method}")));
        let line = (
            format!("shop.Shop.{method}"),
            format!("Shop.java:{}", marked.unwrap() + 1),
        );
        assert!(
            locations.iter().any(|it| it.lines.contains(&line)),
            "{line:?}"
        );
    }
    let is_inlined = |lines: &[(String, String)]| lines.len() > 1 && lines[0].0 == SPIN;
    let has_inlined = locations.iter().any(|it| is_inlined(&it.lines));
    assert_eq!(has_inlined, options != "-Xint");
}

/// The second option has methods compiled at once, so that the test need not wait for that.
const TIERS: [&str; 2] = [
    "-Xint",
    "-Xbatch -XX:-TieredCompilation -XX:CompileThreshold=100",
];

#[test]
fn interpreted_and_inlined_methods_have_their_files_and_lines() {
    (TIERS.iter()).for_each(|options| assert_lines(25, options));
}

#[test]
fn so_have_they_on_further_jdks() {
    for release in [8, 11, 17, 21] {
        (TIERS.iter()).for_each(|options| assert_lines(release, options));
    }
}

fn assert_churn(release: u32) {
    let classes = shop();
    let arguments = "-XX:ReservedCodeCacheSize=3m -XX:+UseSerialGC shop.Shop churn 2";
    let Recording { stacks, stdout, .. } =
        record(&["-F", "1999"], &Jdk::of(release).java(&classes, arguments));
    let unloaded = stdout.lines().find_map(|line| line.parse().ok());
    assert!(unloaded > Some(10), "{stdout}");
    // The last digit of a copy's name is that of the method which it calls.
    let digits = |stack: &Stack| {
        let at = stack
            .frames
            .iter()
            .position(|it| it.starts_with("shop.Churn$Copy"))?;
        let copy = stack.frames[at].strip_suffix(".applyAsInt")?.chars().last();
        let mark = stack.frames.get(at + 1)?.strip_prefix("shop.Churn.mark")?;
        Some((copy, mark.chars().next()))
    };
    let working = stacks.only(|stack| stack.has(SPIN));
    working.assert_share(0.9, |stack| is_whole(stack) && digits(stack).is_some());
    working.assert_share(1.0, |stack| {
        digits(stack).is_none_or(|(copy, mark)| copy == mark)
    });
}

#[test]
fn a_class_that_takes_an_unloaded_one_s_place_never_gets_its_name() {
    assert_churn(17);
}

#[test]
fn nor_does_it_on_further_jdks() {
    [8, 11, 21, 25].into_iter().for_each(assert_churn);
}
