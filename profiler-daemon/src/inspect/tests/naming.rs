//! What frames are called.

use profiler_common::page::PAGE_BYTES;

use super::*;
use crate::inspect::protocol::MAX_TEXT;
use crate::inspect::rules::RuleCompiler;
use crate::inspect::spelling::{demangle, without_suffixes};

const DEPTHS: [Depth; 2] = [Depth::Symbols, Depth::Dwarf];
const LIBRARY_32: &str = "-m32 -shared -fPIC -nostdlib -I.";

#[test]
fn lines_and_inlined_functions_agree_with_addr2line() {
    let mut inspector = Inspector::new(None);
    for flags in ["", "-no-pie", "-gdwarf-4", "-shared -fPIC", "-gz=zlib"] {
        let build = Build::new(flags);
        build.assert_full_names(&mut inspector, &build.source("program"));
    }
    assert_eq!(inspector.restarts(), 0);
}

#[test]
fn sections_compressed_the_old_way_are_read() {
    let build = Build::new("");
    build.run("objcopy --compress-debug-sections=zlib-gnu program old");
    build.assert_full_names(&mut Inspector::new(None), &build.source("old"));
}

#[test]
fn a_32_bit_file_is_named() {
    let build = Build::new("");
    build.run(&format!(
        "touch stdlib.h string.h; cc -w -O2 -g -gz {LIBRARY_32} -o program program.c"
    ));
    build.assert_full_names(&mut Inspector::new(None), &build.source("program"));
    assert_stubs_agree_with_objdump(&build);
}

#[test]
fn a_file_that_only_its_owner_may_read_is_named() {
    // Its DWARF is large enough to be read in place, where that is possible.
    let build = Build::new("");
    build.run(
        "objcopy --dump-section .debug_str=strings program; truncate -s 5M strings
         objcopy --update-section .debug_str=strings program",
    );
    let mut inspector = Inspector::new(None);
    build.assert_full_names(&mut inspector, &build.source("program"));
    let source = build.source("program");
    build.run("cp program readable; chmod 0 program; mv readable program");
    build.assert_full_names(&mut inspector, &source);
}

#[test]
fn a_function_has_one_name_whatever_its_aliases_and_copies() {
    let build = Build::new("");
    let (mut inspector, source) = (Inspector::new(None), build.source("program"));
    for depth in DEPTHS {
        for (symbol, name) in [
            ("__internal_exported", "exported"),
            ("specialized.constprop", "specialized"),
            ("main.cold", "main"),
        ] {
            assert_eq!(
                functions(&mut inspector, &source, &build.offsets(symbol), depth),
                [name]
            );
        }
    }
}

#[test]
fn frames_come_in_the_order_asked_however_many() {
    let build = Build::new("");
    let (main, hidden) = (build.offsets("main")[0], build.offsets("hidden")[0]);
    let offsets: Vec<u32> = (0..10_000)
        .rev()
        .chain([main, u32::MAX, hidden, main])
        .collect();
    let source = build.source("program");
    let names = Inspector::new(None)
        .names(&source, &offsets, Depth::Dwarf)
        .unwrap();
    assert!(
        names
            .frames
            .iter()
            .map(|frame| frame.offset as u32)
            .eq(offsets)
    );
    let last = names.frames[10_000..]
        .iter()
        .map(|frame| &*frame.lines[0].function);
    assert!(last.eq(["main", "program+0xffffffff", "hidden", "main"]));
    assert_eq!(*names.module.build_id, build.build_id());
}

#[test]
fn a_stripped_static_function_is_called_by_its_start() {
    let build = Build::split("-shared -fPIC");
    let (mut inspector, source) = (Inspector::new(None), build.source("stripped"));
    let (hidden, exported) = (build.offsets("hidden"), build.offsets("exported"));
    for depth in DEPTHS {
        let expected = format!("stripped+{:#x}", hidden[0]);
        assert_eq!(
            functions(&mut inspector, &source, &hidden, depth),
            [expected]
        );
        assert_eq!(
            functions(&mut inspector, &source, &exported, depth),
            ["exported"]
        );
    }
    assert!(
        !inspector
            .names(&source, &[], Depth::Symbols)
            .unwrap()
            .has_all_dwarf
    );
}

#[test]
fn a_symbol_without_a_size_does_not_name_its_neighbour() {
    let build = Build::new("sizeless.s");
    let start = build.offsets("sizeless")[0];
    let offsets: Vec<u32> = (start..start + 8).collect();
    let (mut inspector, source) = (Inspector::new(None), build.source("program"));
    for depth in DEPTHS {
        let expected = ["sizeless".into(), format!("program+{:#x}", start + 4)];
        assert_eq!(
            functions(&mut inspector, &source, &offsets, depth),
            expected
        );
    }
    let frames = inspector
        .names(&source, &[start + 1], Depth::Dwarf)
        .unwrap()
        .frames;
    assert_eq!(frames[0].lines[0].line, 8);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_that_is_returned_to_without_a_call_has_its_own_name() {
    let build = Build::split("-static -Wl,-u,makecontext");
    let [signal, context] = ["__restore_rt", "__start_context"].map(|name| build.offsets(name)[0]);
    let mut inspector = Inspector::new(None);
    for source in ["program", "stripped"].map(|name| build.source(name)) {
        // At the return, at the system call and in it; and before the address returned to.
        let offsets = [signal, signal + 7, signal + 9, context - 1];
        assert_eq!(
            functions(&mut inspector, &source, &offsets, Depth::Dwarf),
            ["__restore_rt", "__start_context"]
        );
    }
}

#[test]
fn exported_functions_are_named_without_section_headers() {
    for style in ["gnu", "sysv"] {
        let build = Build::split(&format!("-shared -fPIC -Wl,--hash-style={style}"));
        let mut bytes = fs::read(build.path("stripped")).unwrap();
        bytes[0x28..0x30].fill(0);
        bytes[0x3c..0x40].fill(0);
        fs::write(build.path("bare"), bytes).unwrap();
        let (source, offsets) = (build.source("bare"), build.offsets("exported"));
        let found = functions(&mut Inspector::new(None), &source, &offsets, Depth::Symbols);
        assert_eq!(found, ["exported"]);
    }
}

fn assert_stubs_agree_with_objdump(build: &Build) {
    let listing = build.run("objdump -d program");
    let stubs = listing
        .lines()
        .filter_map(|line| line.strip_suffix("@plt>:")?.split_once(" <"));
    let (mut inspector, source) = (Inspector::new(None), build.source("program"));
    assert!(stubs.clone().count() >= 2);
    for (address, name) in stubs {
        let address = u64::from_str_radix(address, 16).unwrap();
        let offsets = build.offsets_at(address..address + 8);
        let found = functions(&mut inspector, &source, &offsets, Depth::Symbols);
        assert_eq!(found, [format!("{name}@plt")]);
    }
}

#[test]
fn plt_stubs_agree_with_objdump() {
    for flags in ["", "-no-pie", "-Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt"] {
        assert_stubs_agree_with_objdump(&Build::new(flags));
    }
}

#[test]
fn a_stub_in_a_static_program_is_named_after_its_resolver() {
    let build = Build::new("-static");
    let offsets: Vec<u32> = build.section(".plt").map(|offset| offset as u32).collect();
    let source = build.source("program");
    let found = functions(&mut Inspector::new(None), &source, &offsets, Depth::Symbols);
    assert!(found.contains(&"strlen@plt".into()), "{found:?}");
}

/// The first line of our own memory map that ends so: its range, and its path.
fn own_mapping(end: &str) -> (Range<u64>, PathBuf) {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.ends_with(end)).unwrap();
    let mut numbers = line
        .split(['-', ' '])
        .map(|n| u64::from_str_radix(n, 16).unwrap());
    let range = numbers.next().unwrap()..numbers.next().unwrap();
    (range, line.rsplit(' ').next().unwrap().into())
}

fn assert_exports_keep_their_names(build: &Build, names: &[&str]) {
    let (mut inspector, source) = (Inspector::new(None), build.source("program"));
    for &name in names {
        let address = build.with_program(|program| {
            program
                .dynamic_symbols()
                .find(|s| s.name() == Ok(name))
                .unwrap()
                .address()
        });
        for depth in DEPTHS {
            assert_eq!(
                functions(&mut inspector, &source, &build.offsets_at([address]), depth),
                [name]
            );
        }
    }
}

#[test]
fn libc_functions_have_the_names_that_programs_call() {
    let build = Build(tempfile::tempdir().unwrap());
    fs::copy(own_mapping("/libc.so.6").1, build.path("program")).unwrap();
    assert_exports_keep_their_names(
        &build,
        &["malloc", "free", "read", "open", "printf", "fwrite"],
    );
}

#[test]
fn the_vdso_is_named() {
    use std::os::unix::fs::FileExt;
    let (range, _) = own_mapping("[vdso]");
    let mut bytes = vec![0; (range.end - range.start) as usize];
    File::open("/proc/self/mem")
        .unwrap()
        .read_exact_at(&mut bytes, range.start)
        .unwrap();
    let build = Build(tempfile::tempdir().unwrap());
    fs::write(build.path("program"), bytes).unwrap();
    assert_exports_keep_their_names(&build, &["__vdso_clock_gettime", "__vdso_time"]);
}

#[test]
fn rules_cross_from_the_child_unchanged() {
    let build = Build::new("-static");
    let elf = fs::read(build.path("program")).unwrap();
    let pages: Vec<u32> = (0..build.section(".text").end as u32 / PAGE_BYTES)
        .rev()
        .collect();
    let mut unwinder = RuleCompiler::new(&elf).unwrap();
    let expected: Vec<_> = pages
        .iter()
        .map(|&page| unwinder.page(&elf, None, page).unwrap())
        .collect();
    // Several times over, so that the answer takes more than one message.
    let found = Inspector::new(None)
        .rules(&build.source("program"), &pages.repeat(12))
        .unwrap();
    assert!(
        found
            .iter()
            .eq(expected.iter().cycle().take(12 * pages.len()))
    );
}

#[test]
fn symbols_are_spelled_as_in_the_source() {
    for (symbol, name) in [
        ("_ZN4shop4Cart3addEi.isra.0.cold", "shop::Cart::add"),
        ("_ZN4shop3sumIiEET_S1_", "shop::sum<int>"),
        ("_ZN12_GLOBAL__N_14tickEv", "(anonymous namespace)::tick"),
        (
            "_ZN4core3fmt5write17h0123456789abcdefE.llvm.42",
            "core::fmt::write",
        ),
        ("_RNvNtCs1234_4shop4cart3add", "shop::cart::add"),
        ("_ZZ4loadvENKUlvE_clEv", "load()::{lambda()#1}::operator()"),
        ("_ZN4shop4someIiJEEEvT_DpT0_", "shop::some<int>"),
        ("_Znot_mangled", "_Znot_mangled"),
        ("i", "i"),
        ("main.run.func1.2", "main.run.func1.2"),
    ] {
        assert_eq!(demangle(without_suffixes(symbol)), name);
    }
    let long = demangle(&format!(
        "_ZN{}Ev",
        "4éé".repeat(100) + "3000" + &"x".repeat(3000)
    ));
    assert!(long.len() <= MAX_TEXT && long.ends_with('…'));
}
