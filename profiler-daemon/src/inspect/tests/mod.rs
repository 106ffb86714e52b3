//! Tests through a real child, on programs compiled here, with binutils as the reference.

mod cache;
mod debug_files;
mod downloads;
mod faults;
mod finding;
mod inlined;
mod labels;
mod naming;
mod symbol_tables;

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol};

use super::{Depth, Inspector};
use crate::handle::MappedFile;
use crate::profile::Frame;

/// A folder in which `program` has been built from `program.c`.
struct Build(tempfile::TempDir);

impl Build {
    fn new(flags: &str) -> Self {
        let build = Self(tempfile::tempdir().unwrap());
        fs::write(build.path("program.c"), include_str!("fixtures/program.c")).unwrap();
        fs::write(
            build.path("sizeless.s"),
            include_str!("fixtures/sizeless.s"),
        )
        .unwrap();
        build.run(&format!(
            "cc -O2 -g -Wl,--build-id {flags} -o program program.c"
        ));
        build
    }

    /// Also leaves `stripped` and `program.debug`, with no link between them.
    fn split(flags: &str) -> Self {
        let build = Self::new(flags);
        build.run("objcopy --only-keep-debug program program.debug && strip -o stripped program");
        build
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        let output = shell
            .args(["-ec", script])
            .current_dir(&self.0)
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn source(&self, name: &str) -> MappedFile {
        source(&self.path(name))
    }

    /// The file as seen by a process whose root is this folder.
    fn rooted_source(&self, name: &str) -> MappedFile {
        MappedFile {
            path: Path::new("/").join(name).into(),
            root: Some(Arc::new(File::open(&self.0).unwrap().into())),
            ..self.source(name)
        }
    }

    fn with_program<T>(&self, read: impl FnOnce(object::File) -> T) -> T {
        read(object::File::parse(&*fs::read(self.path("program")).unwrap()).unwrap())
    }

    fn build_id(&self) -> String {
        self.with_program(|program| super::spelling::hex(program.build_id().unwrap().unwrap()))
    }

    /// The addresses of the first symbol of `program` whose name starts so.
    fn addresses(&self, prefix: &str) -> Range<u64> {
        self.with_program(|program| {
            let matching = program
                .symbols()
                .filter(|s| s.name().unwrap().starts_with(prefix));
            let symbol = matching
                .min_by_key(|s| s.name().unwrap().len())
                .expect(prefix);
            symbol.address()..symbol.address() + symbol.size().max(1)
        })
    }

    fn offsets_at(&self, addresses: impl IntoIterator<Item = u64>) -> Vec<u32> {
        self.with_program(|program| {
            let offset = |address: u64| {
                let holds = |s: &object::Segment| address.wrapping_sub(s.address()) < s.size();
                let segment = program.segments().find(holds).unwrap();
                (address - segment.address() + segment.file_range().0) as u32
            };
            addresses.into_iter().map(offset).collect()
        })
    }

    fn offsets(&self, function: &str) -> Vec<u32> {
        self.offsets_at(self.addresses(function))
    }

    fn section(&self, name: &str) -> Range<usize> {
        self.with_program(|program| {
            let (offset, size) = program.section_by_name(name).unwrap().file_range().unwrap();
            offset as usize..(offset + size) as usize
        })
    }

    /// Asserts that `source` gives what addr2line gives for `program`, at every byte of two
    /// functions.
    fn assert_full_names(&self, inspector: &mut Inspector, source: &MappedFile) {
        let addresses: Vec<u64> = self
            .addresses("exported")
            .chain(self.addresses("hidden"))
            .collect();
        let list: String = addresses.iter().map(|at| format!(" {at:#x}")).collect();
        let expected = self.run(&format!("addr2line -a -f -i -C -e program {list}"));
        let expected: Vec<&str> = expected
            .lines()
            .map(|l| l.split(" (disc").next().unwrap())
            .collect();
        let expected = expected.split(|line| line.starts_with("0x")).skip(1);

        let names = inspector
            .names(source, &self.offsets_at(addresses), Depth::Dwarf)
            .unwrap();
        assert!(names.has_all_dwarf);
        assert!(names.frames.iter().any(|frame| frame.lines.len() == 3));
        assert_eq!(names.frames.len(), expected.clone().count());
        for (frame, expected) in names.frames.iter().zip(expected) {
            let lines = frame.lines.iter().rev();
            let found =
                lines.flat_map(|l| [l.function.to_string(), format!("{}:{}", l.file, l.line)]);
            assert_eq!(
                found.collect::<Vec<_>>(),
                expected,
                "at {:#x}",
                frame.offset
            );
        }
    }
}

fn source(path: &Path) -> MappedFile {
    static NEXT_ID: AtomicU32 = AtomicU32::new(0);
    MappedFile {
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        file: Arc::new(File::open(path).unwrap()),
        path: path.into(),
        root: None,
    }
}

/// The distinct outermost functions at some offsets, in order.
fn functions(
    inspector: &mut Inspector,
    source: &MappedFile,
    offsets: &[u32],
    depth: Depth,
) -> Vec<String> {
    let frames = inspector.names(source, offsets, depth).unwrap().frames;
    let outermost = |frame: &Frame| frame.lines[0].function.to_string();
    let mut functions: Vec<_> = frames.iter().map(outermost).collect();
    functions.dedup();
    functions
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}
