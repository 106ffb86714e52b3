//! Walks over arrays. Function `n` is the code from `n * 0x100`, and has one rule.

extern crate std;

use std::vec;
use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::Config;

use super::*;
use crate::FileId;
use crate::arch::{Register, Saved, Slot};
use crate::page::Row;
use crate::runtimes::interpreted::{CodeRange, LoopCode};

const STACK: u64 = 0x7000_0000;
const JIT: u64 = 0x5000_0000;

#[derive(Default)]
struct Arrays {
    stack: Vec<u64>,
    rules: Vec<Rule>,
    unloaded: Option<u32>,
    frames: Vec<u32>,
    counting: Option<Counting>,
}

impl Target for Arrays {
    fn read(&self, address: u64) -> Option<u64> {
        let index = address.checked_sub(STACK)? / 8;
        self.stack.get(usize::try_from(index).ok()?).copied()
    }

    fn locate(&mut self, address: u64) -> Result<Place, Stop> {
        match address {
            JIT..STACK => Ok(Place::ANONYMOUS),
            _ if address >> 8 < self.rules.len() as u64 => {
                Ok(Place::new(FileId::FIRST, address as u32))
            }
            _ => Err(Stop::Ended(WalkEnd::UnmappedCode)),
        }
    }

    fn rule(&mut self, place: Place) -> Result<Rule, Stop> {
        let function = place.offset() >> 8;
        if self.unloaded == Some(function) {
            return Err(Stop::Miss);
        }
        Ok(Row::new(0, self.rules[function as usize]).rule())
    }

    fn counting(&self) -> Option<&Counting> {
        self.counting.as_ref()
    }

    fn push(&mut self, depth: u32, place: Place) {
        assert_eq!(depth as usize, self.frames.len());
        self.frames.push(place.offset());
    }
}

fn word(index: u64) -> u64 {
    STACK + 8 * index
}

fn at(ip: u64) -> Registers {
    Registers {
        ip,
        sp: STACK,
        ..Registers::default()
    }
}

fn from(base: Register, offset: i32, bp: Slot, bx: Slot) -> Rule {
    let saved = Saved { bp, bx };
    Rule::Offset {
        base,
        offset,
        saved,
    }
}

fn plain(offset: i32) -> Rule {
    from(Register::SP, offset, Slot::Same, Slot::Same)
}

fn started(registers: Registers) -> Walk {
    let mut walk = Walk::default();
    walk.start(&registers);
    walk
}

/// Function 0 is always the outermost; `rules` are for functions 1 and up.
fn target(rules: &[Rule], stack: &[u64]) -> Arrays {
    Arrays {
        stack: stack.to_vec(),
        rules: [&[Rule::Outermost], rules].concat(),
        ..Arrays::default()
    }
}

fn walk(registers: Registers, rules: &[Rule], stack: &[u64]) -> (Vec<u32>, WalkEnd) {
    let mut target = target(rules, stack);
    match started(registers).run(&mut target) {
        Stop::Ended(walk_end) => (target.frames, walk_end),
        Stop::Miss => panic!("nothing is unloaded"),
    }
}

#[test]
fn callers_are_looked_up_inside_their_call() {
    // The call is the last instruction of function 2, so it returns to the start of function 3.
    let rules = [plain(16), plain(8), Rule::Missing];
    let walked = walk(at(0x100), &rules, &[0, 0x300, 0x10]);
    assert_eq!(walked, (vec![0x100, 0x2ff, 0xf], WalkEnd::Whole));
}

#[test]
fn saved_registers_survive_frames_that_do_not_touch_them() {
    let rules = [
        from(Register::SP, 24, Slot::BelowCfa(2), Slot::BelowCfa(3)),
        plain(8),
        from(Register::BX, 8, Slot::Same, Slot::Lost),
        from(Register::BP, 16, Slot::BelowCfa(2), Slot::Same),
    ];
    let stack = [word(5), word(7), 0x210, 0x310, 0, 0x410, 0, 0, 0x10];
    let walked = walk(at(0x100), &rules, &stack);
    assert_eq!(
        walked,
        (vec![0x100, 0x20f, 0x30f, 0x40f, 0xf], WalkEnd::Whole)
    );
}

#[test]
fn a_scratch_register_survives_only_callees_without_a_frame() {
    let r10 = from(Register::from_dwarf(10).unwrap(), 0, Slot::Same, Slot::Same);
    let registers = Registers {
        r10: word(2),
        ..at(0x100)
    };
    assert_eq!(walk(registers, &[r10], &[0, 0x10]).1, WalkEnd::Whole);
    let twice = walk(registers, &[r10], &[0, 0x110]);
    assert_eq!(twice, (vec![0x100, 0x10f], WalkEnd::UnsupportedRule));

    let below = walk(
        Registers {
            ip: 0x200,
            ..registers
        },
        &[r10, plain(8)],
        &[0x110, 0x10],
    );
    assert_eq!(below, (vec![0x200, 0x10f, 0xf], WalkEnd::Whole));
}

#[test]
fn a_frame_of_any_length_finds_its_caller_by_an_index() {
    let indexed = Rule::Indexed {
        index: Register::from_dwarf(9).unwrap(),
        offset: 8,
        addend: 8,
        saved: Saved::NONE,
    };
    let registers = Registers { r9: 2, ..at(0x100) };
    let walked = walk(registers, &[indexed], &[0, 0, 0, word(5), 0, 0x10]);
    assert_eq!(walked, (vec![0x100, 0xf], WalkEnd::Whole));
}

#[test]
fn a_realigned_frame_finds_its_caller_through_memory() {
    let realigned = Rule::Deref {
        base: Register::BP,
        offset: -8,
        addend: 0,
        saved: Saved {
            bp: Slot::BelowBp(0),
            bx: Slot::Same,
        },
    };
    let rules = [realigned, from(Register::BP, 16, Slot::Lost, Slot::Same)];
    let registers = Registers {
        bp: word(1),
        ..at(0x100)
    };
    let walked = walk(registers, &rules, &[word(4), word(4), 0, 0x210, 0, 0x10]);
    assert_eq!(walked, (vec![0x100, 0x20f, 0xf], WalkEnd::Whole));
}

#[test]
fn a_plt_stub_accounts_for_its_push() {
    let rules = [Rule::Plt { pushed_at: 11 }];
    assert_eq!(walk(at(0x116), &rules, &[0x10, 0x20]).0, [0x116, 0xf]);
    assert_eq!(walk(at(0x11b), &rules, &[0x10, 0x20]).0, [0x11b, 0x1f]);
}

#[test]
fn a_signal_frame_resumes_at_the_interrupted_instruction() {
    let ax = from(Register::AX, 8, Slot::Same, Slot::Same);
    let rules = [plain(8), Rule::Signal, ax];
    let mut stack = [0; 32];
    stack[0] = 0x201;
    (stack[1 + 18], stack[1 + 20], stack[1 + 21]) = (word(30), word(28), 0x300);
    stack[30] = 0x10;
    let walked = walk(at(0x100), &rules, &stack);
    assert_eq!(walked, (vec![0x100, 0x201, 0x300, 0xf], WalkEnd::Whole));
}

#[test]
fn a_made_up_frame_leads_to_the_instruction_that_faulted() {
    let mut stack = [0; 20];
    (stack[1], stack[18]) = (0x200, 0x10);
    let called = Rule::Offset {
        base: Register::SP,
        offset: 8,
        saved: Saved::NONE,
    };
    let walked = walk(at(0x100), &[Rule::Fault { offset: 144 }, called], &stack);
    assert_eq!(walked, (vec![0x100, 0x200, 0xf], WalkEnd::Whole));
}

#[test]
fn clone_and_vfork_keep_their_callers() {
    let parent = Registers { ax: 7, ..at(0x100) };
    assert_eq!(walk(parent, &[Rule::Clone], &[0x10]).0, [0x100, 0xf]);
    let child = walk(at(0x100), &[Rule::Clone], &[0x10]);
    assert_eq!(child, (vec![0x100], WalkEnd::Whole));

    let vfork = Rule::ReturnInRegister {
        register: Register::from_dwarf(5).unwrap(),
        offset: 0,
    };
    let registers = Registers {
        di: 0x10,
        ..at(0x100)
    };
    assert_eq!(walk(registers, &[vfork], &[]).0, [0x100, 0xf]);
}

#[test]
fn anonymous_code_is_walked_by_frame_pointer_or_cut() {
    let stack = [0, word(3), JIT + 9, 0, 0x10];
    let with = |bp| walk(Registers { bp, ..at(JIT) }, &[], &stack);
    assert_eq!(with(word(1)), (vec![0, 0, 0xf], WalkEnd::Whole));
    for junk in [0, word(1) + 1, u64::MAX - 7] {
        assert_eq!(with(junk), (vec![0], WalkEnd::NoUnwindData));
    }
}

#[test]
fn the_limit_keeps_the_leaf_end() {
    let recursion = |frames: usize| {
        let mut stack = vec![0x110; frames - 2];
        stack.push(0x10);
        let (frames, walk_end) = walk(at(0x100), &[plain(8)], &stack);
        (frames[0], frames.len(), walk_end)
    };
    assert_eq!(recursion(1024), (0x100, 1024, WalkEnd::Whole));
    assert_eq!(recursion(1025), (0x100, 1024, WalkEnd::TooDeep));
}

#[test]
fn a_missed_walk_goes_on_from_the_rest_of_the_stack() {
    let rules = [
        from(Register::SP, 16, Slot::BelowCfa(2), Slot::Same),
        from(Register::BP, 16, Slot::Lost, Slot::Same),
    ];
    let mut target = target(&rules, &[word(3), 0x210, 0, 0, 0x10]);
    target.unloaded = Some(2);
    let mut walk = started(at(0x100));
    assert_eq!(walk.run(&mut target), Stop::Miss);

    walk.cursor
        .load_saved_registers(&|address| target.read(address));
    target.stack[..2].fill(0);
    target.unloaded = None;
    assert_eq!(walk.run(&mut target), Stop::Ended(WalkEnd::Whole));
    assert_eq!(target.frames, [0x100, 0x20f, 0xf]);
}

#[test]
fn numbers_out_of_reach_make_a_rule_unsupported() {
    for fits in [8, -8, (1 << 27) - 4, -(1 << 27)] {
        assert_eq!(plain(fits).or_unsupported(), plain(fits));
    }
    for misfit in [9, 1 << 27, i32::MIN] {
        assert_eq!(plain(misfit).or_unsupported(), Rule::Unsupported);
    }
}

fn any_word() -> impl Strategy<Value = u64> {
    prop_oneof![
        any::<u64>(),
        0..0x1000u64,
        (0..64u64).prop_map(word),
        Just(JIT + 1)
    ]
}

fn any_rule() -> impl Strategy<Value = Rule> {
    // Small operands, or nearly every walk would end at its first step.
    let small = (0..12u64, 0..1u64 << 20, 0..16u64).prop_map(|(k, r, n)| k | r << 4 | n << 24);
    let plain = (1..5).prop_map(|words| plain(8 * words));
    prop_oneof![
        any::<u64>().prop_map(Rule::unpack),
        small.prop_map(Rule::unpack),
        plain
    ]
}

proptest! {
    #![proptest_config(Config { cases: 2000, failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_walk_ends(
        registers in prop::array::uniform21(any_word()),
        ip in 0..0x1000u64,
        rules in prop::collection::vec(any_rule(), 15),
        stack in prop::collection::vec(any_word(), 64),
    ) {
        let registers = Registers { ip, ..bytemuck::cast(registers) };
        let (frames, _) = walk(registers, &rules, &stack);
        prop_assert!((1..=MAX_FRAMES as usize).contains(&frames.len()));
    }

    #[test]
    fn rules_survive_packing(rule in any_rule(), offset in any::<u32>()) {
        let row = Row::new(offset, rule);
        prop_assert_eq!((row.offset(), row.rule()), (offset % crate::page::PAGE_BYTES, rule));
    }
}

/// Function 1 is an interpreter's loop, 2 is another of its own, and 3 is foreign. A mark's offset is
/// its calls, with its file above them.
fn counted(runs: u64, rule: Rule, stack: &[u64]) -> (Vec<u32>, Stop) {
    let mut target = target(&[rule; 3], stack);
    let [counted, all] = [0x100, 0x200].map(|size| CodeRange { start: 0x100, size });
    let code = LoopCode {
        all,
        counted: [counted, CodeRange::default()],
        ..LoopCode::default()
    };
    target.counting = Some(Counting { runs, code });
    let mut walk = started(Registers {
        bp: STACK,
        ..at(0x210)
    });
    let stop = walk.run(&mut target);
    walk.end_native(&mut target);
    (target.frames, stop)
}

#[test]
fn calls_of_a_loop_become_marks_and_what_leads_from_one_to_the_next_is_left_out() {
    let stack = [
        0x111, 0x221, 0x111, 0x221, 0x311, 0x221, 0x111, 0x111, 0x231, 0x11,
    ];
    let (frames, stop) = counted(4, plain(8), &stack);
    assert_eq!(frames, [0x210, 2, 0x310, 2, 0x230, 0x10, 0]);
    assert_eq!(stop, Stop::Ended(WalkEnd::Whole));
}

#[test]
fn a_walk_ends_even_if_it_meets_only_frames_that_are_left_out() {
    let by_frame_pointer = from(Register::BP, 16, Slot::BelowCfa(2), Slot::Same);
    let (frames, stop) = counted(1, by_frame_pointer, &[word(2), 0x111, word(0), 0x111]);
    assert_eq!((frames.len(), stop), (2, Stop::Ended(WalkEnd::TooDeep)));
}
