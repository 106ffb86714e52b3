//! Functions have their names and lines, and never those of other code.

use profiler_tests::{Node, Recording, Stack, record};

use super::{FURTHER, has_part, is_whole, whole};
use crate::runtimes::recordings::locations_of;

/// The number of the line of shop.js that ends with `line of MARK`.
fn line_of(mark: &str) -> usize {
    let (source, end) = (
        include_str!("../../../programs/node/shop.js"),
        format!("line of {mark}"),
    );
    source.lines().position(|it| it.ends_with(&end)).unwrap() + 1
}

/// Bytecode has lines only where V8 has needed them, unless it is told to make them at once.
const TIERS: [(&str, bool); 3] = [
    ("--no-sparkplug --no-enable-lazy-source-positions", false),
    (
        "--always-sparkplug --no-enable-lazy-source-positions",
        false,
    ),
    ("--no-concurrent-recompilation", true),
];

fn assert_lines(release: u32, (options, is_optimized): (&str, bool)) {
    let limit = if is_optimized {
        ""
    } else {
        "--no-opt --no-maglev"
    };
    let node = Node::of(release).shop(&format!("{options} {limit}"), "shares 0.4");
    let locations = locations_of("999", &node);
    for function in ["price", "spin"] {
        let place = format!("/programs/node/shop.js:{}", line_of(function));
        let is_there = |(name, at): &(String, String)| name == function && at.ends_with(&place);
        let mut lines = locations.iter().flat_map(|it| &it.lines);
        assert!(lines.any(is_there), "{options}: {place} {locations:?}");
    }
    let has_inlined = (locations.iter()).any(|it| it.lines.len() > 1 && it.lines[0].0 == "spin");
    assert_eq!(has_inlined, is_optimized, "{options}");
}

#[test]
fn interpreted_baseline_and_inlined_functions_have_their_files_and_lines() {
    TIERS
        .into_iter()
        .for_each(|tier| assert_lines(Node::USUAL, tier));
}

#[test]
fn so_have_they_on_further_releases() {
    for release in FURTHER {
        TIERS
            .into_iter()
            .for_each(|tier| assert_lines(release, tier));
    }
}

fn assert_threads_and_strings(release: u32) {
    let node = Node::of(release);
    let stacks = whole("997", &node.shop("", "workers 1.5")).stacks;
    let working = stacks.only(|stack| stack.has("price"));
    assert!(working.total() > 500, "{stacks:?}");
    working.assert_share(0.99, |it| {
        it.has("node::worker::Worker::Run") && it.has("inWorker")
    });

    let locations = locations_of("499", &node.shop("", "strings 0.4"));
    for (index, word) in ["joined", "sliced", "結合", "切片"].iter().enumerate() {
        let place = format!("of-some-length.js:{}", 2000 * index + 1);
        let line = (
            format!("(anonymous {place})"),
            format!("/srv/{word}/0.4/{place}"),
        );
        assert!(
            locations.iter().any(|it| it.lines.contains(&line)),
            "{line:?} {locations:?}"
        );
    }
}

fn assert_origins(release: u32) {
    let stacks = whole("997", &Node::of(release).shop("", "origins 0.7")).stacks;
    for name in ["(anonymous cart.js:1)", "(anonymous [data]:1)"] {
        assert!(
            stacks.count(|stack| stack.has(name)) > 50,
            "{name}: {stacks:?}"
        );
    }
    stacks.assert_share(1.0, |stack| !has_part(stack, "secret"));
}

#[test]
fn a_script_has_the_name_that_it_gives_itself_and_never_its_source() {
    assert_origins(Node::USUAL);
}

#[test]
fn so_has_it_under_further_releases() {
    FURTHER.into_iter().for_each(assert_origins);
}

#[test]
fn workers_have_their_frames_and_names_may_be_any_kind_of_string() {
    assert_threads_and_strings(Node::USUAL);
}

#[test]
fn so_have_those_of_further_releases() {
    FURTHER.into_iter().for_each(assert_threads_and_strings);
}

fn assert_churn(release: u32) {
    let node = Node::of(release).shop("--expose-gc --stress-compaction", "churn 2");
    let Recording { stacks, stdout, .. } = record(&["-F", "1999"], &node);
    assert!(
        stdout.lines().next().unwrap().parse::<u32>().unwrap() > 16,
        "{stdout}"
    );
    // The last digit of a copy's name is that of the function which it calls.
    let digits = |stack: &Stack| {
        let at = stack.frames.iter().position(|it| it.starts_with("mark"))?;
        let copy = stack.frames[at - 1].strip_prefix("copy")?;
        Some((copy.chars().last(), stack.frames[at].chars().last()))
    };
    stacks.assert_share(0.99, |stack| !stack.is_cut());
    let working = stacks.only(|stack| stack.has("spin"));
    working.assert_share(0.9, |stack| is_whole(stack) && digits(stack).is_some());
    stacks.assert_share(1.0, |stack| {
        digits(stack).is_none_or(|(copy, mark)| copy == mark)
    });
}

#[test]
fn functions_that_move_or_take_the_places_of_others_keep_their_own_names() {
    assert_churn(Node::USUAL);
}

#[test]
fn so_do_those_of_further_releases() {
    FURTHER.into_iter().for_each(assert_churn);
}
