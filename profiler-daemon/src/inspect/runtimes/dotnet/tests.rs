//! The runtime's own assemblies, whole and damaged.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use profiler_common::arch::Rule;
use profiler_tests::Dotnet;

use super::assembly::{Assembly, AssemblyCaches};
use super::pe::Pe;
use super::ready_to_run::ReadyToRun;
use super::{fuzz, rules};
use crate::inspect::elf::Position;

/// As if each assembly were so far into a single-file program.
const ORIGIN: u32 = 1 << 30;

/// The lines of every `step`th function of a file, each of which must have rules.
fn functions(path: &Path, step: usize) -> Vec<Vec<Position>> {
    let (bytes, caches) = (fs::read(path).unwrap(), AssemblyCaches::default());
    let Some(image) = Pe::parse(&bytes).and_then(ReadyToRun::of) else {
        return Vec::new();
    };
    let assembly = Assembly {
        pe: image.pe,
        origin: ORIGIN,
        pdb_file: None,
        caches: &caches,
        memory: Default::default(),
    };
    let lines = image.functions_from(0).step_by(step).map(|function| {
        let rules = rules::compile(&image, function.addresses.clone());
        assert!(
            rules
                .iter()
                .all(|(_, it)| matches!(it, Rule::Offset { .. })),
            "{path:?}"
        );
        let code = image.pe.at(function.addresses.start).unwrap();
        let offset = (code.as_ptr().addr() - bytes.as_ptr().addr()) as u32;
        let runs = assembly.runs(offset, 0..u32::MAX).unwrap();
        let name = &runs[0].1.function;
        assert!(!name.starts_with("+0x") || *name == format!("+{:#x}", ORIGIN + offset));
        Vec::from_iter(runs.into_iter().map(|it| it.1))
    });
    lines.collect()
}

fn assert_named(folder: &Path, step: usize) {
    let files = fs::read_dir(folder)
        .unwrap()
        .map(|file| file.unwrap().path());
    let functions = Vec::from_iter(files.flat_map(|path| functions(&path, step)));
    let unnamed = functions
        .iter()
        .filter(|it| it[0].function.starts_with("+0x"))
        .count();
    eprintln!(
        "{unnamed} of {} functions in {folder:?} have no name",
        functions.len()
    );
    assert!(functions.len() * step > 50_000 && unnamed * 1000 < functions.len());
}

#[test]
fn precompiled_functions_have_rules_and_names() {
    assert_named(&Dotnet(10).framework(), 50);
}

#[test]
fn so_have_all_of_them_and_those_of_further_releases() {
    (8..=10).for_each(|release| assert_named(&Dotnet(release).framework(), 1));
}

/// The SDK has this precompiled, with its PDB inside it.
fn with_lines() -> PathBuf {
    Dotnet::sdk().join("Microsoft.TestPlatform.Build.dll")
}

#[test]
fn precompiled_code_has_the_lines_of_its_own_method() {
    let functions = functions(&with_lines(), 1);
    // The compiler has written these two, so they have no lines.
    let is_written = |name: &str| !name.ends_with("..ctor") && !name.ends_with("ITestTask.get_Log");
    let is_task = |it: &&Vec<Position>| {
        it[0].function.contains(".VSTestTask.") && is_written(&it[0].function)
    };
    let task = Vec::from_iter(functions.iter().filter(is_task));
    assert!(task.len() > 20 && task.iter().all(|it| it[0].file.ends_with("/VSTestTask.cs")));
    // No method of that class has another's lines.
    let mut owners = BTreeMap::new();
    for position in task.into_iter().flatten().filter(|it| it.line > 0) {
        let method = position
            .function
            .split('<')
            .next()
            .unwrap()
            .trim_end_matches('.');
        let method = method.replace(".set_", ".get_");
        assert_eq!(
            *owners.entry(position.line).or_insert(method.clone()),
            method
        );
    }
    let lines_of = |name: &str| owners.values().filter(|it| it.ends_with(name)).count();
    assert!(lines_of(".Execute") > 5, "{owners:?}");
}

#[test]
fn no_damage_causes_a_panic_or_a_malformed_answer() {
    let whole = fs::read(with_lines()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50 {
        let mut bytes = whole.clone();
        for _ in 0..200 {
            bytes[random.usize(0x100..whole.len())] = [0, 0xff, random.u8(..)][random.usize(..3)];
        }
        fuzz::assemblies(&bytes);
    }
}
