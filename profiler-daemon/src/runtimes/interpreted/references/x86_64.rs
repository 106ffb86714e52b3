//! The references of x86-64 code.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Register};

use super::Reference;

/// `address` is that of the first instruction.
pub fn references(code: &[u8], address: u64) -> Vec<Reference> {
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    decoder.into_iter().filter_map(reference).collect()
}

fn reference(instruction: Instruction) -> Option<Reference> {
    let target = instruction.near_branch_target();
    // A program that is not position-independent has addresses as they are.
    let has_address = matches!(instruction.memory_base(), Register::RIP | Register::None);
    let data = Some(instruction.memory_displacement64()).filter(|&it| has_address && it != 0);
    match instruction.flow_control() {
        FlowControl::Call => Some(Reference::Call(target)),
        FlowControl::UnconditionalBranch => Some(Reference::Jump(target)),
        FlowControl::ConditionalBranch => Some(Reference::Branch(target)),
        FlowControl::IndirectBranch if instruction.memory_base() != Register::RIP => {
            let at = instruction.ip();
            Some(Reference::ComputedJump { at })
        }
        _ => data.map(Reference::Data),
    }
}
