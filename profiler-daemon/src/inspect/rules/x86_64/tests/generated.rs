//! On generated unwind programs, a rule computes what gimli's own evaluation does.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EvaluationResult, LittleEndian, Location, RegisterRule,
    UnwindContext, UnwindSection, Value, X86_64,
};
use profiler_common::x86_64::{Register, Rule, Slot};
use proptest::prelude::*;
use proptest::test_runner::Config;

use super::Binary;

/// Addresses are this much above file offsets.
const BIAS: u64 = 0x40_0000;
/// The offset of the first function, just before the end of a page.
const CODE: u64 = 0x3f80;
const EH_FRAME: u64 = 0x200;
const FUNCTION_BYTES: u64 = 100;

/// A file of adjoining functions with these unwind programs, and no section headers.
pub fn file_with(programs: &[Vec<u8>]) -> Vec<u8> {
    let words = |words: &[u64]| {
        words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect::<Vec<_>>()
    };
    let mut eh_frame =
        b"\x14\0\0\0\0\0\0\0\x01zR\0\x01\x78\x10\x01\x03\x0c\x07\x08\x90\x01\0\0".to_vec();
    for (start, program) in (BIAS + CODE..)
        .step_by(FUNCTION_BYTES as usize)
        .zip(programs)
    {
        let head = [
            program.len() as u64 + 13,
            eh_frame.len() as u64 + 4,
            start,
            FUNCTION_BYTES,
        ];
        eh_frame.extend(head.iter().flat_map(|&field| (field as u32).to_le_bytes()));
        eh_frame.push(0);
        eh_frame.extend(program);
    }
    let code_end = CODE + FUNCTION_BYTES * programs.len() as u64;
    let size = code_end.max(EH_FRAME + eh_frame.len() as u64 + 4);

    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\x3e\0\x01\0\0\0".to_vec();
    file.extend(words(&[0, 64, 0]));
    file.extend(b"\0\0\0\0\x40\0\x38\0\x02\0\0\0\0\0\0\0");
    file.extend(words(&[5 << 32 | 1, 0, BIAS, 0, size, size, 4096]));
    file.extend(words(&[4 << 32 | 0x6474_e550, 176, BIAS + 176, 0, 8, 8, 4]));
    file.extend([1, 0x03, 0xff, 0xff]);
    file.extend(((BIAS + EH_FRAME) as u32).to_le_bytes());
    file.resize(EH_FRAME as usize, 0);
    file.extend(eh_frame);
    file.resize(size as usize, 0);
    file
}

fn instruction() -> impl Strategy<Value = Vec<u8>> {
    let register = || prop::sample::select(vec![0u8, 3, 6, 7, 10]);
    let saved = || prop::sample::select(vec![3u8, 6, 12]);
    let words = || (0u8..8).prop_map(|n| n * 8);
    prop_oneof![
        10 => (0u8..20).prop_map(|bytes| vec![0x40 | bytes]),
        3 => (register(), words()).prop_map(|(register, offset)| vec![0x0c, register, offset]),
        3 => (0u8..128).prop_map(|high| vec![0x0e, 0x88, high]),
        1 => register().prop_map(|register| vec![0x0d, register]),
        4 => (saved(), 1u8..100).prop_map(|(register, n)| vec![0x80 | register, n]),
        2 => saved().prop_map(|register| vec![0xc0 | register]),
        1 => (7u8..9, saved()).prop_map(|(code, register)| vec![code, register]),
        1 => (saved(), words()).prop_map(|(register, n)| vec![0x10, register, 2, 0x76, 0x40 | n]),
        1 => (register(), words(), words())
            .prop_map(|(base, offset, add)| vec![0x0f, 5, 0x70 + base, offset, 0x06, 0x23, add]),
        1 => (0u8..16).prop_map(|n| vec![0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x30 + n, 0x2a, 0x33, 0x24, 0x22]),
        // Remember, restore; the return address undefined, in a register, elsewhere, restored.
        2 => prop::sample::select(vec![
            vec![0x0a], vec![0x0a], vec![0x0b], vec![0x07, 16], vec![0x09, 16, 5], vec![0x90, 2], vec![0xd0],
        ]),
    ]
}

fn value_of(register: u16) -> u64 {
    (u64::from(register) + 1) << 32
}

fn word_at(address: u64) -> u64 {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 8
}

/// The CFA, and the caller's `rip`, `rbp` and `rbx`, where they can be had.
type Caller = [Option<u64>; 4];

fn by_rule(rule: Rule, ip: u64) -> Caller {
    let sum = |base: Register, offset: i32| {
        value_of(base.dwarf() as u16).wrapping_add_signed(offset.into())
    };
    let unsaved = profiler_common::x86_64::Saved::NONE;
    let (cfa, saved) = match rule {
        Rule::Offset {
            base,
            offset,
            saved,
        } => (sum(base, offset), saved),
        Rule::Deref {
            base,
            offset,
            addend,
            saved,
        } => (word_at(sum(base, offset)) + u64::from(addend), saved),
        Rule::ReturnInRegister { offset, .. } => (sum(Register::SP, offset), unsaved),
        Rule::Plt { pushed_at } => (
            sum(
                Register::SP,
                if ip % 16 >= pushed_at.into() { 16 } else { 8 },
            ),
            unsaved,
        ),
        _ => panic!("{rule:?} at {ip:x}"),
    };
    let restore = |slot, register| match slot {
        Slot::Same => Some(sum(register, 0)),
        Slot::BelowCfa(n) => Some(word_at(cfa - 8 * u64::from(n))),
        Slot::BelowBp(n) => Some(word_at(sum(Register::BP, -8 * i32::from(n)))),
        Slot::Lost => None,
    };
    let rip = match rule {
        Rule::ReturnInRegister { register, .. } => sum(register, 0),
        _ => word_at(cfa - 8),
    };
    [
        Some(cfa),
        Some(rip),
        restore(saved.bp, Register::BP),
        restore(saved.bx, Register::BX),
    ]
}

/// Checks one address, and says whether it had a rule to check.
fn check(binary: &mut Binary, ip: u64) -> bool {
    let rule = binary.rule(ip);
    let section = EhFrame::new(&binary.bytes[EH_FRAME as usize..], LittleEndian);
    let (bases, mut context) = (BaseAddresses::default(), UnwindContext::new());
    let fde = section
        .fde_for_address(&bases, ip, EhFrame::cie_from_offset)
        .unwrap();
    let Ok(row) = fde.unwind_info_for_address(&section, &bases, &mut context, ip) else {
        assert_eq!(rule, Rule::Unsupported);
        return false;
    };
    let evaluate = |expression: &gimli::UnwindExpression<usize>| {
        let mut evaluation = expression
            .get(&section)
            .unwrap()
            .evaluation(fde.cie().encoding());
        let mut state = evaluation.evaluate();
        loop {
            state = match state.unwrap() {
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = if register == X86_64::RA {
                        ip
                    } else {
                        value_of(register.0)
                    };
                    evaluation.resume_with_register(Value::Generic(value))
                }
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(word_at(address)))
                }
                _ => match evaluation.result()[0].location {
                    Location::Address { address } => return address,
                    other => panic!("{other:?}"),
                },
            };
        }
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            value_of(register.0).wrapping_add_signed(*offset)
        }
        CfaRule::Expression(expression) => evaluate(expression),
    };
    let restore = |register: gimli::Register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => Some(value_of(register.0)),
        Some(RegisterRule::Offset(offset)) => Some(word_at(cfa.wrapping_add_signed(offset))),
        Some(RegisterRule::Register(other)) => Some(value_of(other.0)),
        Some(RegisterRule::Expression(place)) => Some(word_at(evaluate(&place))),
        _ => None,
    };
    let expected = [
        Some(cfa),
        restore(X86_64::RA),
        restore(X86_64::RBP),
        restore(X86_64::RBX),
    ];
    assert_eq!(rule == Rule::Outermost, expected[1].is_none());
    if matches!(rule, Rule::Outermost | Rule::Unsupported) {
        let is_plain = matches!(row.cfa(), CfaRule::RegisterAndOffset { .. });
        assert!(!is_plain || row.register(X86_64::RA) != Some(RegisterRule::Offset(-8)));
        return false;
    }
    let mut found = by_rule(rule, ip);
    for (index, register) in [(2, X86_64::RBP), (3, X86_64::RBX)] {
        // A slot found through `rbp` is given up, or known to be stale, once the CFA is not.
        let through_bp = matches!(
            rule,
            Rule::Offset {
                base: Register::BP,
                ..
            } | Rule::Deref {
                base: Register::BP,
                ..
            }
        );
        if matches!(row.register(register), Some(RegisterRule::Expression(_))) && !through_bp {
            found[index] = expected[index];
        }
    }
    assert_eq!(found, expected, "{rule:?} at {ip:x}");
    true
}

#[test]
fn rules_compute_what_gimli_does() {
    let config = Config {
        cases: 200,
        failure_persistence: None,
        ..Config::default()
    };
    let program = prop::collection::vec(instruction(), 0..30).prop_map(|parts| parts.concat());
    let checked = std::cell::Cell::new(0);
    proptest!(config, |(programs in prop::collection::vec(program, 3))| {
        let mut binary = Binary::new(file_with(&programs));
        let addresses = (BIAS + CODE..).take(3 * FUNCTION_BYTES as usize);
        checked.set(checked.get() + addresses.filter(|&ip| check(&mut binary, ip)).count());
    });
    assert!(
        checked.get() > 30_000,
        "only {} addresses had a rule",
        checked.get()
    );
}
