//! Methods have their names and lines, and never those of other code.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use profiler_tests::{Recording, Stack, record};

use super::{FURTHER, SPIN, callees, is_whole, shop, whole};
use crate::runtimes::recordings::locations_of;

pub fn assert_lines(command: &Command) {
    let source = include_str!("../../../programs/dotnet/Shop.cs");
    let lines = BTreeSet::from_iter(
        locations_of("499", command)
            .into_iter()
            .flat_map(|it| it.lines),
    );
    for method in ["Price", "Shares", "Spin"] {
        let marked = source
            .lines()
            .position(|it| it.ends_with(&format!("line of {method}")));
        let (function, line) = (
            format!("Store.Shop.{method}"),
            format!("/Shop.cs:{}", marked.unwrap() + 1),
        );
        let found = Vec::from_iter(lines.iter().filter(|it| it.0 == function));
        assert!(
            found.iter().any(|it| it.1.ends_with(&line)),
            "{line}: {found:?}"
        );
    }
}

#[test]
fn methods_have_their_lines_from_a_pdb_beside_their_assembly() {
    assert_lines(&shop(10, "shares 0.5").1);
}

#[test]
fn so_have_they_on_further_releases() {
    FURTHER
        .iter()
        .for_each(|&it| assert_lines(&shop(it, "shares 0.5").1));
}

#[test]
fn the_pdb_of_another_build_gives_no_lines() {
    let (folder, command) = shop(10, "shares 0.2");
    let pdb = folder.path().join("Shop.pdb");
    // Its id is the first thing after the names of its streams.
    let mut bytes = fs::read(&pdb).unwrap();
    let id = bytes.windows(5).position(|it| it == b"#Blob").unwrap() + 8;
    bytes[id] ^= 1;
    fs::write(pdb, bytes).unwrap();
    let lines = Vec::from_iter(
        locations_of("499", &command)
            .into_iter()
            .flat_map(|it| it.lines),
    );
    assert!(
        lines.iter().any(|it| it.0 == SPIN) && !lines.iter().any(|it| it.1.contains("Shop.cs"))
    );
}

fn assert_names(release: u32) {
    // With a profile of its own, the compiler would inline the iterator.
    let (_folder, mut command) = shop(release, "names 1");
    let stacks = whole("1999", command.env("DOTNET_TieredPGO", "0")).stacks;
    let callers = stacks.stacks.iter().filter_map(|stack| {
        let at = stack.frames.iter().position(|it| it == SPIN)?;
        Some(stack.frames[at - 1].as_str())
    });
    let written = [
        "Store.Native.Compare",
        "Store.Shelf.Row.Count",
        "Store.Shop.Checkout",
        "Store.Shop.Items",
        "Store.Shop.Names.<lambda>",
        "Store.Shop.Names.Local",
    ];
    assert_eq!(BTreeSet::from_iter(callers), written.into());
    let called_by_c = stacks.only(|stack| stack.has("Store.Native.Compare"));
    called_by_c.assert_share(0.99, |stack| {
        let callees = callees(stack, "Store.Native.Sort");
        callees.iter().any(|it| it.starts_with("qsort")) && stack.has("Store.Shop.Main")
    });
}

#[test]
fn a_method_is_named_as_it_was_written_and_stands_on_the_c_that_calls_it() {
    assert_names(10);
}

#[test]
fn so_is_one_on_further_releases() {
    FURTHER.into_iter().for_each(assert_names);
}

/// The runtime's own list of what it has compiled is a second opinion on the names.
fn assert_listed(release: u32) {
    let (folder, mut command) = shop(release, "mixed 1");
    command.envs([("DOTNET_ReadyToRun", "0"), ("DOTNET_PerfMapEnabled", "3")]);
    let stacks = whole(
        "1999",
        command.env("DOTNET_PerfMapJitDumpPath", folder.path()),
    )
    .stacks;
    let mut files = fs::read_dir(&folder)
        .unwrap()
        .map(|file| file.unwrap().path());
    let map = files
        .find(|path| path.to_str().unwrap().contains("/perf-"))
        .unwrap();
    let listed = BTreeSet::from_iter(
        fs::read_to_string(map)
            .unwrap()
            .lines()
            .filter_map(listed_name),
    );
    let frames = stacks.stacks.iter().flat_map(|stack| &stack.frames);
    let named =
        BTreeSet::from_iter(frames.filter(|it| it.starts_with("System.") && !it.contains('<')));
    // What the compiler has made has other names there, which start with its method's.
    let is_listed = |name: &str| {
        listed
            .iter()
            .any(|it| name == it || (it.ends_with('.') && name.starts_with(it)))
    };
    let unlisted = Vec::from_iter(named.iter().filter(|name| !is_listed(name)));
    assert!(named.len() > 100 && unlisted.is_empty(), "{unlisted:?}");
}

/// `A.B.C.D` for a line of a perf map such as ``… [Assembly] A.B`1+C[T]::D(int32)[Tier1]``. A name that
/// the compiler has made is cut after the method that it is from.
fn listed_name(line: &str) -> Option<String> {
    let (owner, method) = line.split_once("::")?;
    let owner = owner.rsplit_once("] ")?.1.split('[').next()?;
    let types = owner.split('+').map(|it| it.split('`').next().unwrap());
    let parts = Vec::from_iter(
        types
            .filter(|it| !it.starts_with("<>c"))
            .chain(method.split('(').next()),
    );
    let name = parts.join(".");
    Some(match name.split_once(".<") {
        Some((owner, _)) => format!("{owner}."),
        None => name,
    })
}

#[test]
fn further_all_names_are_in_the_runtime_s_perf_map() {
    (8..=10).for_each(assert_listed);
}

fn assert_churn(release: u32) {
    let Recording { stacks, stdout, .. } = record(&["-F", "1999"], &shop(release, "churn 1.5").1);
    assert!(
        stdout.lines().find_map(|line| line.parse().ok()) > Some(10),
        "{stdout}"
    );
    let digits = |stack: &Stack| {
        let at = stack
            .frames
            .iter()
            .position(|it| it.starts_with("Store.Churn.Mark"))?;
        let copy = &stack.frames[at.checked_sub(1)?];
        let copy = copy
            .strip_prefix("Emitted")
            .or(copy.strip_prefix("Store.Churn.Loaded"))?;
        Some((copy.chars().last(), stack.frames[at].chars().last()))
    };
    for caller in ["Store.Churn.Emit", "Store.Churn.Load"] {
        let working = stacks.only(|stack| stack.has(SPIN) && stack.has(caller));
        eprintln!(
            "{caller}: {:.4} are named",
            working.share(|it| digits(it).is_some())
        );
        // The others' code was gone before the profiler's turn came.
        working.assert_share(0.2, |stack| is_whole(stack) && digits(stack).is_some());
        working.assert_share(1.0, |stack| {
            digits(stack).is_none_or(|(copy, mark)| copy == mark)
        });
    }
}

#[test]
fn code_that_takes_the_place_of_freed_code_never_gets_its_name() {
    assert_churn(10);
}

#[test]
fn nor_does_it_on_further_releases() {
    FURTHER.into_iter().for_each(assert_churn);
}
