//! A small table, whole and spoiled. The host tests have real programs.

use std::fs;
use std::ops::Range;
use std::process::Command;

use super::GoTable;
use crate::inspect::elf::Headers;
use crate::inspect::rules::RuleCompiler;

struct Fixture {
    elf: Vec<u8>,
    headers: Headers,
}

impl Fixture {
    fn new() -> Self {
        Self::with(&[])
    }

    fn with(symbols: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let source = include_str!("../../tests/fixtures/gopclntab.s");
        fs::write(folder.path().join("go.s"), source).unwrap();
        let mut cc = Command::new("cc");
        cc.args([
            "-shared",
            "-nostdlib",
            "-s",
            "-Wl,-z,noseparate-code",
            "go.s",
        ]);
        cc.args(symbols.iter().map(|it| format!("-Wa,--defsym,{it}")));
        assert!(cc.current_dir(&folder).status().unwrap().success());
        let elf = fs::read(folder.path().join("a.out")).unwrap();
        let headers = Headers::parse(&elf).unwrap();
        Self { elf, headers }
    }

    /// Its address, and its offsets.
    fn section(&self, name: &str) -> (u64, Range<usize>) {
        let it = self.headers.sections.iter().find(|it| it.name == name);
        let it = it.unwrap();
        (
            it.address,
            it.offset as usize..(it.offset + it.size) as usize,
        )
    }

    /// The functions and lines at this byte of the code.
    fn frame(&self, elf: &[u8], byte: u64) -> Option<Vec<(String, u32)>> {
        let (table, address) = (GoTable::find(elf)?, self.section(".text").0 + byte);
        let positions = table
            .locate(elf, address)
            .ok()?
            .positions(address)
            .into_iter();
        Some(positions.map(|it| (it.function, it.line)).collect())
    }
}

#[test]
fn functions_cover_their_code_and_not_their_padding() {
    let fixture = Fixture::new();
    // As lld leaves a position-independent file.
    let mut unrelocated = fixture.elf.clone();
    let module = fixture.section(".noptrdata").1.start;
    for word in [0, 1, 4, 7, 10, 13, 16, 20, 21, 22, 40] {
        unrelocated[module + 8 * word..][..8].fill(0);
    }
    for elf in [&fixture.elf, &unrelocated] {
        let frame = |byte| format!("{:?}", fixture.frame(elf, byte).unwrap_or_default());
        assert_eq!(frame(0), r#"[("main.outer", 10)]"#);
        assert_eq!(frame(5), r#"[("main.outer", 11), ("main.inner", 5)]"#);
        assert_eq!(frame(16), r#"[("main.outer", 11)]"#);
        assert_eq!(frame(32), r#"[("main.leaf", 20)]"#);
        assert_eq!([17, 31, 33, 64].map(frame), ["[]"; 4]);
    }
}

#[test]
fn inlined_calls_are_found_where_the_version_keeps_them() {
    let functions = |symbols: &[&str]| {
        let fixture = Fixture::with(symbols);
        let frame = fixture.frame(&fixture.elf, 5).unwrap();
        Vec::from_iter(frame.into_iter().map(|(name, _)| name))
    };
    for symbols in [
        &["VERSION=25"][..],
        &["VERSION=26"],
        &["VERSION=27", "GO_1_27=1"],
        &["GO_1_27=1"],
    ] {
        assert_eq!(
            functions(symbols),
            ["main.outer", "main.inner"],
            "{symbols:?}"
        );
    }
    // A layout that is not its version's costs the inlined functions alone.
    assert_eq!(functions(&["VERSION=28"]), ["main.outer"]);
}

#[test]
fn a_spoiled_table_gives_no_wrong_name() {
    let fixture = Fixture::new();
    let mut unnamed = 0;
    let parts = [".gopclntab", ".noptrdata"].map(|name| fixture.section(name).1);
    for (at, length) in parts
        .into_iter()
        .flatten()
        .flat_map(|at| [(at, 1), (at, 8)])
    {
        for value in [0x80, 0xff] {
            let mut elf = fixture.elf.clone();
            elf[at..at + length].fill(value);
            let rows = RuleCompiler::new(&elf)
                .unwrap()
                .page(&elf, None, 0)
                .unwrap();
            assert!(rows.is_sorted_by(|a, b| a.offset() < b.offset()));
            for (byte, right) in [(5, &["main.outer", "main.inner"][..]), (32, &["main.leaf"])] {
                let frame = fixture.frame(&elf, byte).unwrap_or_default();
                let names = Vec::from_iter(frame.iter().map(|(name, _)| name.as_str()));
                assert!(
                    right.starts_with(&names),
                    "{length} of {value} at {at}: {names:?}"
                );
                unnamed += usize::from(names.is_empty());
            }
        }
    }
    assert!(unnamed > 100);
}
