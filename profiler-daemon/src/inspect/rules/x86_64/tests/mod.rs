//! Tests of the rule compiler, and what they share: real files, and fixtures built from source.

mod accuracy;
mod fixtures;
mod generated;
mod hostile;
mod system;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};
use profiler_common::page::{PAGE_BYTES, Row};
use profiler_common::x86_64::{Register, Rule, Saved, Slot};

use crate::inspect::rules::RuleCompiler;

/// A file, asked about by address as the walker would by offset.
struct Binary {
    bytes: Vec<u8>,
    debug: Option<Vec<u8>>,
    unwinder: RuleCompiler,
    pages: HashMap<u32, Vec<Row>>,
}

impl Binary {
    fn new(bytes: Vec<u8>) -> Self {
        Self {
            unwinder: RuleCompiler::new(&bytes).unwrap(),
            bytes,
            debug: None,
            pages: HashMap::new(),
        }
    }

    fn open(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self::new(std::fs::read(path).unwrap_or_else(|error| panic!("{path:?}: {error}")))
    }

    fn object(&self) -> object::File<'_> {
        object::File::parse(&*self.bytes).unwrap()
    }

    fn offset(&self, address: u64) -> u32 {
        self.unwinder.layout.loaded_from(address).unwrap().offset as u32
    }

    fn rule(&mut self, address: u64) -> Rule {
        let offset = self.offset(address);
        let rows = self
            .pages
            .entry(offset / PAGE_BYTES)
            .or_insert_with_key(|&page| {
                let rows = self
                    .unwinder
                    .page(&self.bytes, self.debug.as_deref(), page)
                    .unwrap();
                assert_well_formed(&rows);
                rows
            });
        rows[rows.partition_point(|row| row.0 <= Row::search_key(offset)) - 1].rule()
    }

    fn function_start(&mut self, address: u64) -> Option<u32> {
        let offset = self.offset(address);
        Some(self.unwinder.function(&self.bytes, offset)?.start)
    }

    fn symbol(&self, name: &str) -> u64 {
        let object = self.object();
        let mut symbols = object.symbols().chain(object.dynamic_symbols());
        let symbol = symbols.find(|symbol| symbol.name() == Ok(name) && !symbol.is_undefined());
        symbol
            .unwrap_or_else(|| panic!("no symbol {name}"))
            .address()
    }

    fn section(&self, name: &str) -> std::ops::Range<u64> {
        let object = self.object();
        let section = object
            .section_by_name(name)
            .unwrap_or_else(|| panic!("no section {name}"));
        section.address()..section.address() + section.size()
    }

    /// The instructions at these addresses, but for padding.
    fn instructions(&self, addresses: std::ops::Range<u64>) -> Vec<iced_x86::Instruction> {
        let start = self.offset(addresses.start) as usize;
        let code = &self.bytes[start..][..(addresses.end - addresses.start) as usize];
        let decoder = iced_x86::Decoder::with_ip(64, code, addresses.start, 0);
        let padding = [iced_x86::Mnemonic::Nop, iced_x86::Mnemonic::Int3];
        decoder
            .into_iter()
            .filter(|it| !padding.contains(&it.mnemonic()))
            .collect()
    }

    /// The same file, as if it had been built without unwind data.
    fn without_unwind_data(&self) -> Self {
        let hidden = Self::new(self.bytes.clone());
        assert!(hidden.unwinder.eh_frame.set(None).is_ok());
        assert!(hidden.unwinder.debug_frame.set(None).is_ok());
        hidden
    }
}

fn assert_well_formed(rows: &[Row]) {
    assert_eq!(rows[0].offset(), 0);
    for pair in rows.windows(2) {
        assert!(pair[0].offset() < pair[1].offset() && pair[0].rule() != pair[1].rule());
    }
}

fn from_sp(offset: i32) -> Rule {
    frame(Register::SP, offset, Slot::Same, Slot::Same)
}

fn frame(base: Register, offset: i32, bp: Slot, bx: Slot) -> Rule {
    let saved = Saved { bp, bx };
    Rule::Offset {
        base,
        offset,
        saved,
    }
}

fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// A library that comes with the C compiler.
fn system_library(name: &str) -> PathBuf {
    run(Command::new("gcc").arg(format!("-print-file-name={name}")))
        .trim()
        .into()
}

/// A folder in which fixtures are compiled.
struct Workshop(tempfile::TempDir);

impl Workshop {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, source) in [
            ("program.c", include_str!("program.c")),
            ("handwritten.s", include_str!("handwritten.s")),
        ] {
            std::fs::write(folder.path().join(name), source).unwrap();
        }
        Self(folder)
    }

    /// Runs command lines, separated by `;`, and opens the file `out` that they make.
    fn make(&self, commands: &str) -> Binary {
        for command in commands.split(';') {
            let words: Vec<_> = command.split_whitespace().collect();
            run(Command::new(words[0])
                .args(&words[1..])
                .current_dir(&self.0));
        }
        Binary::open(self.0.path().join("out"))
    }
}
