//! When the workers are asked, and when they are asked again.

use super::*;

#[test]
fn dwarf_that_failed_is_asked_for_again_ever_more_rarely() {
    let windows_that_ask = |may_pass| {
        let (mut names, file) = (NativeFrames::default(), FileId(5));
        names.want_frame(Place::new(file, 1), 0);
        let mut told = usize::from(names.fail_dwarf(file, &[1], may_pass));
        let asks = |&window: &u64| {
            names.want_frame(Place::new(file, 1), window);
            names.flush();
            let asked = names.next(Depth::Dwarf, |_| true);
            if let Some((_, (_, offsets))) = &asked {
                assert_eq!(offsets, &[1]);
                told += usize::from(names.fail_dwarf(file, offsets, may_pass));
            }
            names.release_window(window);
            asked.is_some()
        };
        (Vec::from_iter((0..100).filter(asks)), told)
    };
    assert_eq!(windows_that_ask(true), (vec![1, 5, 21, 85], 0));
    assert_eq!(windows_that_ask(false), (vec![64], 1));
}

#[test]
fn symbols_gather_only_for_a_lasting_file_that_will_keep() {
    let (mut names, file) = (NativeFrames::default(), FileId(5));
    names.batches_symbols = true;
    let mut ask = |offset, will_keep| {
        names.want_frame(Place::new(file, offset), 1);
        let asked = names.next(Depth::Symbols, |_| will_keep);
        names.release_window(0);
        asked.map(|(_, (_, offsets))| offsets)
    };
    assert_eq!(ask(1, true), Some(vec![1]));
    assert_eq!(ask(2, true), None);
    assert_eq!(ask(3, false), Some(vec![2, 3]));
    assert_eq!(ask(4, true), None);
    names.flush();
    assert!(names.next(Depth::Symbols, |_| true).is_some());
}

#[test]
fn only_a_lasting_file_gathers_and_only_for_dwarf_until_it_is_due() {
    let (mut names, old, new) = (NativeFrames::default(), FileId(5), FileId(6));
    let next = |names: &mut NativeFrames, depth| {
        names.next(depth, |_| true).map(|(file, it)| (file, it.1))
    };
    names.want_frame(Place::new(old, 1), 0);
    names.release_window(0);
    assert_eq!(next(&mut names, Depth::Symbols), Some((old, vec![1])));

    for (file, offset) in [(old, 1), (new, 2), (old, 3)] {
        names.ask_for_lines(file, 0, &[offset]);
    }
    assert_eq!(next(&mut names, Depth::Dwarf), Some((new, vec![2])));
    assert_eq!(next(&mut names, Depth::Dwarf), None);
    names.symbols.asked.push((old, 0));
    names.flush();
    assert_eq!(next(&mut names, Depth::Dwarf), Some((old, vec![1, 3])));
    assert_eq!(next(&mut names, Depth::Dwarf), None);

    // What follows from the answer that was open is due too, and nothing after it.
    names.symbols.asked.clear();
    names.ask_for_lines(old, 0, &[4]);
    assert_eq!(next(&mut names, Depth::Dwarf), Some((old, vec![4])));
    assert_eq!(next(&mut names, Depth::Dwarf), None);
    names.ask_for_lines(old, 0, &[5]);
    assert_eq!(next(&mut names, Depth::Dwarf), None);
}
