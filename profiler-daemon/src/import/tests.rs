use std::io::Write;
use std::sync::Arc;

use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;

use super::*;
use crate::budget::MemoryLimit;
use crate::export::Format;
use crate::query::synthetic::{any_profile, profile};
use crate::query::{Limit, Query, Sort, Weight, hot_functions, hot_lines};

fn written(profile: &Profile, format: Format) -> Vec<u8> {
    let (mut bytes, profiles) = (Vec::new(), std::slice::from_ref(profile));
    (format.write_all(profiles, MemoryLimit::default(), &mut bytes)).unwrap();
    bytes
}

/// As an answer without a filter has it.
fn with_losses(bytes: Vec<u8>) -> Profile {
    let mut profile = parse(bytes, None).unwrap();
    crate::query::add_losses(&mut profile);
    profile
}

fn folded(bytes: impl Into<Vec<u8>>) -> String {
    String::from_utf8(written(&with_losses(bytes.into()), Format::Folded)).unwrap()
}

fn complaint(bytes: impl Into<Vec<u8>>, event: Option<&str>) -> String {
    format!("{:#}", parse(bytes.into(), event).unwrap_err())
}

proptest! {
    #[test]
    fn what_we_write_is_read_as_it_was(profile in any_profile()) {
        prop_assume!(!profile.samples.is_empty());
        let lines = |text: String| {
            let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
            lines.sort();
            lines
        };
        let text = written(&profile, Format::Folded);
        prop_assert_eq!(lines(folded(text.clone())), lines(String::from_utf8(text).unwrap()));
        let read = with_losses(written(&profile, Format::Pprof));
        prop_assert_eq!(Weight::of(&read), Weight::of(&profile));
        prop_assert_eq!(read.header.span(), profile.header.span());
    }

    #[test]
    fn a_damaged_pprof_file_is_read_or_refused(edits in proptest::collection::vec((0..400_usize, any::<u8>()), 1..4)) {
        let (packed, mut bytes) = (written(&profile(&[("a;main;f>>g;k:h", 3)]), Format::Pprof), Vec::new());
        MultiGzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
        for (at, byte) in edits {
            let length = bytes.len();
            bytes[at % length] = byte;
        }
        if let Ok(read) = parse(bytes, None) {
            prop_assert_eq!(read.header.ledger.fired, Weight::of(&read).count);
            prop_assert!(!written(&read, Format::Pprof).is_empty());
        }
    }
}

#[test]
fn pprof_keeps_kinds_inlined_functions_and_labels() {
    let mut own = profile(&[
        ("a;main;f>>g;k:read;k:ext4_read of /[ext4] ", 3),
        ("b;app+0x10", 2),
    ]);
    let module = Arc::make_mut(&mut own.frames[3]).module.as_mut().unwrap();
    Arc::make_mut(module).path = "[ext4]".into();
    let bytes = written(&own, Format::Pprof);
    assert_eq!(parse(bytes.clone(), None).unwrap().frames, own.frames);
    assert_eq!(
        folded(bytes.clone()),
        "a;main;f;g;read_[k];ext4_read_[k] 3\nb;app+0x10 2\n"
    );
    assert_eq!(
        Weight::of(&parse(bytes.clone(), Some("samples")).unwrap()).value,
        5
    );
    assert_eq!(
        complaint(bytes, Some("wall")),
        "it has no event \"wall\"; it has samples, cpu-clock"
    );
}

#[test]
fn folded_stacks_are_the_same_however_they_were_saved() {
    let clean = "main;naïve work 12\nmain;rest 3\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(clean.as_bytes()).unwrap();
    for saved in [
        "\u{feff}main;naïve work 12\r\nmain;rest 3\r\n".into(),
        "main;naïve work 12\rmain;rest 3".into(),
        "# a note\n\n  main;naïve work\t12  \nmain;rest 1\nmain;idle 0\nmain;rest  2\n\n".into(),
        utf16,
        packed.finish().unwrap(),
    ] {
        assert_eq!(folded(saved), clean);
    }
    // A pprof file cannot have two columns called `samples`.
    let converted = written(&parse(clean.into(), None).unwrap(), Format::Pprof);
    assert_eq!(folded(converted), clean);
}

#[test]
fn a_function_is_one_whatever_its_line_or_its_compiler() {
    let text = "<module> (/app/a.py:9);total (/app/a.py:3) 5\n<module> (/app/a.py:9);total (/app/a.py:4) 2\n \
                1\nShop.main_[0];Shop.total_[j] 4\nShop.main_[j];Shop.total_[i] 4\n";
    let read = parse(text.into(), None).unwrap();
    let functions = hot_functions(&read, Sort::Own, Limit::rows(3))
        .rows
        .into_iter();
    let functions = functions.map(|it| format!("{} {}", it.name, it.own.samples));
    assert_eq!(
        Vec::from_iter(functions),
        ["Shop.total 8", "total 7", "[unknown] 1"]
    );
    let line = &hot_lines(&read, |it| it == "total", Sort::Own, Limit::rows(1)).rows[0];
    assert_eq!(
        (&*line.file, line.line, line.own.samples),
        ("/app/a.py", 3, 5)
    );
}

#[test]
fn async_profiler_s_methods_are_java_s_and_its_other_frames_a_library_s() {
    let own_code = |text: &str| {
        let mut read = parse(text.into(), None).unwrap();
        let mut frames = Query::all(read.header.range()).frames;
        frames.only_application = true;
        frames.apply(&mut read, crate::runtimes::classify);
        String::from_utf8(written(&read, Format::Folded)).unwrap()
    };
    let java = "java/lang/Thread.run;Main.serve;com/shop/Cart.total;org/apache/Sum.of;malloc 3";
    assert!(own_code(java).ends_with("Main.serve;com.shop.Cart.total 3\n"));
    assert!(!own_code(java).contains("Thread"));
    assert!(own_code("main.main;shop/cart.Total 2").ends_with("main.main;shop/cart.Total 2\n"));
}

#[test]
fn a_small_file_of_countless_entries_is_refused_before_it_is_decoded() {
    let empty_samples = b"\x12\x00".repeat(10_000_001);
    assert!(complaint(empty_samples, None).contains("10 million"));
}

#[test]
fn what_cannot_be_read_is_named() {
    let pprof = written(&profile(&[("a;main", 3)]), Format::Pprof);
    for (bytes, words) in [
        (&b""[..], "it has no samples"),
        (b"a;b 1\n\na;c", "line 3 does not end in a whole number"),
        (b"a;b 1.234\n", "line 1 does not"),
        (b"a;b 1 2\na;c 0 4\n", "it is a comparison"),
        (b"a 9223372036854775807\nb 1\n", "too large"),
        (b"PERFILE2\0", "perf script"),
        (&pprof[..pprof.len() - 9], "it cannot be unpacked"),
        (&[0; 100], "not a whole pprof file"),
    ] {
        let found = complaint(bytes, None);
        assert!(found.contains(words), "{found}");
    }
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(MAX_BYTES + 1).unwrap();
    assert!(format!("{:#}", read(huge.path(), None).unwrap_err()).ends_with("limit of 512 MiB"));
}

#[test]
fn lost_samples_are_lost_ones_again() {
    let mut original = crate::query::synthetic::losing(profile(&[("a;f", 2)]), 5);
    original.header.ledger.lost_surplus = 77;
    crate::query::add_losses(&mut original);
    for format in [Format::Folded, Format::Pprof] {
        let read = with_losses(written(&original, format));
        let Ledger {
            fired,
            recorded,
            lost,
            walks,
            ..
        } = &read.header.ledger;
        assert_eq!(
            [*fired, *recorded, walks.whole, lost["map_full"]],
            [7, 2, 2, 5]
        );
        let text = |profile| written(profile, Format::Folded);
        assert_eq!(text(&read), text(&original));
        assert!(format == Format::Folded || Weight::of(&read) == Weight::of(&original));
    }
}

#[test]
fn also_in_a_file_of_several_events() {
    let text = b"[cpu-clock];a;f 2\n[cpu-clock];[lost: ring_full] 5\n";
    let ledger = parse(text.to_vec(), None).unwrap().header.ledger;
    assert_eq!([ledger.recorded, ledger.lost["ring_full"]], [2, 5]);
}

#[test]
fn entries_inside_a_sample_count_towards_the_limit() {
    let in_a_sample = |fields: Vec<u8>| {
        let mut bytes = vec![0x12];
        prost::encoding::encode_varint(fields.len() as u64, &mut bytes);
        [bytes, fields].concat()
    };
    let labels = in_a_sample([0x1a, 0].repeat(40_000_001));
    assert!(complaint(labels, None).contains("40 million labels"));
    assert!(complaint([0x68, 0].repeat(10_000_001), None).contains("10 million samples"));
}
