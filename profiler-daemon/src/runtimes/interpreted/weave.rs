//! Puts an interpreter's runs of frames where a walk has [marked](LoopMark) the calls of its loop.

use profiler_common::Place;
use profiler_common::runtimes::id;
use profiler_common::runtimes::interpreted::{ENDS_RUN, LoopMark};

/// Takes and gives frames leaf first. Nothing if the stack has no marks.
pub fn weave(frames: impl Iterator<Item = u64> + Clone, is_cut: bool) -> Option<Vec<u64>> {
    let frames = frames.map(Place);
    let file = frames.clone().find_map(LoopMark::of)?.file;
    // The native frames before the first call of the loop, between any two, and after the last.
    let (mut gaps, mut runs) = (vec![Vec::new()], Vec::<Vec<u64>>::new());
    let mut run = Vec::new();
    for place in frames {
        if let Some(mark) = LoopMark::of(place) {
            gaps.resize(gaps.len() + usize::from(mark.calls), Vec::new());
        } else if !place.is_interpreted() {
            gaps.last_mut()?.push(place);
        } else {
            run.push(place.0 & !ENDS_RUN);
            runs.extend((place.0 & ENDS_RUN != 0).then(|| std::mem::take(&mut run)));
        }
    }
    // These were called from C with no loop: the first frames of a thread, say.
    match runs.last_mut() {
        Some(last) => last.append(&mut run),
        None => runs.push(run),
    }

    let (loops, is_own) = (gaps.len() - 1, |place: &Place| place.file() == file);
    // A greenlet's frames do not go back to the root of its C stack. Otherwise the two share that
    // root, and calls are left over where Perl enters its loop with no frame, as for a `sort`.
    let is_greenlet = loops > runs.len() + 1
        && runs[0]
            .iter()
            .any(|&it| Place(it).is_of_runtime(id::PYTHON));
    let shares_root = !is_cut && runs.len() <= loops + 1 && !is_greenlet;
    let without_run = if shares_root {
        loops.saturating_sub(runs.len())
    } else {
        0
    };
    let unentered = match shares_root || (loops == 0 && !is_cut) {
        true => runs.len().saturating_sub(loops),
        false => 0,
    };
    let (mut woven, mut runs) = (Vec::new(), runs.into_iter());
    for (index, gap) in gaps.iter().enumerate() {
        if index == 0 {
            // A run that is yet to be entered is being called by the interpreter, or by what last called that.
            let is_call = |pair: &[Place]| is_own(&pair[0]) && !is_own(&pair[1]);
            let callees = gap
                .windows(2)
                .position(is_call)
                .map_or(gap.len(), |at| at + 1);
            woven.extend(gap[..callees].iter().map(|place| place.0));
            woven.extend(runs.by_ref().take(unentered).flatten());
            woven.extend(gap[callees..].iter().map(|place| place.0));
            continue;
        }
        if index > without_run {
            woven.extend(runs.next().into_iter().flatten());
        }
        let is_shown = |place: &&Place| index == loops || !is_own(place);
        woven.extend(gap.iter().filter(is_shown).map(|place| place.0));
    }
    woven.extend(runs.flatten());
    Some(woven)
}

#[cfg(test)]
mod tests {
    use profiler_common::FileId;

    use super::*;

    /// Leaf first: digits are marks, small letters the interpreter's own functions, `x` to `z` foreign
    /// ones, and capitals its frames, with a dot where a run ends.
    fn woven(stack: &str, is_cut: bool) -> String {
        let mut words = Vec::new();
        for letter in stack.chars().filter(|&letter| letter != ' ') {
            let (file, calls) = (FileId(7), letter.to_digit(10).unwrap_or(0) as u16);
            match letter {
                '.' => *words.last_mut().unwrap() |= ENDS_RUN,
                '0'..='9' => words.push(LoopMark { file, calls }.place().0),
                'A'..='Z' => words.push(Place::of_runtime(id::PYTHON, letter.into()).0),
                'x'..='z' => words.push(Place::new(FileId(8), letter.into()).0),
                _ => words.push(Place::new(file, letter.into()).0),
            }
        }
        let woven = weave(words.iter().copied(), is_cut).unwrap_or(words);
        String::from_iter(
            woven
                .iter()
                .map(|&word| char::from_u32(word as u32).unwrap()),
        )
    }

    #[test]
    fn runs_take_the_place_of_the_loop_counting_from_the_root() {
        assert_eq!(woven("xab", false), "xab");
        assert_eq!(woven("xa 1 bcy d 1 mz 0 AB. C.", false), "xaAByCmz");
        assert_eq!(woven("3 mz 0 A.B.C.", false), "ABCmz");
        // The innermost call of the loop has left its run, or has yet to begin it.
        assert_eq!(woven("a 1 by 1 mz 0 C.", false), "ayCmz");
        // The innermost run has yet to be entered.
        assert_eq!(woven("aby 1 mz 0 A. C.", false), "abAyCmz");
        assert_eq!(woven("xa 1 mz 0 A. C.", false), "xaACmz");
        assert_eq!(woven("amz 0 A", false), "amAz");
        assert_eq!(woven("1 mz 0 A. B", false), "ABmz");
    }

    #[test]
    fn without_a_common_root_they_count_from_the_leaf() {
        assert_eq!(woven("a 1 y 0 A. B. C.", true), "aAyBC");
        assert_eq!(woven("x 0 A. B.", true), "xAB");
        assert_eq!(woven("1 y 3 mz 0 A.", false), "Aymz");
    }
}
