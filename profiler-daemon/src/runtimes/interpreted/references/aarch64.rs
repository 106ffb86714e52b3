//! The references of arm64 code. An address takes two instructions or more, the first for its page.

use super::Reference;

/// `address` is that of the first instruction.
pub fn references(code: &[u8], address: u64) -> Vec<Reference> {
    // The address that was last put in each register. It may have been overwritten since.
    let mut registers = [None::<u64>; 32];
    let instructions = code.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it));
    let addresses = (0..).map(|index: u64| address.wrapping_add(4 * index));
    let reference = |(word, at): (u32, u64)| {
        let bits = |lowest: u32, count: u32| u64::from(word >> lowest & ((1 << count) - 1));
        let signed =
            |value: u64, count: u32| ((value << (64 - count)) as i64 >> (64 - count)) as u64;
        let relative = |lowest, count| at.wrapping_add(signed(bits(lowest, count), count) << 2);
        let (to, base) = (bits(0, 5) as usize, registers[bits(5, 5) as usize]);
        match word {
            _ if word >> 26 == 0x25 => Some(Reference::Call(relative(0, 26))),
            _ if word >> 26 == 0x05 => Some(Reference::Jump(relative(0, 26))),
            // b.cond, cbz and cbnz
            _ if word >> 24 == 0x54 || word >> 25 & 0x3f == 0x1a => {
                Some(Reference::Branch(relative(5, 19)))
            }
            _ if word & 0xffff_fc1f == 0xd61f_0000 => Some(Reference::ComputedJump { at }),
            // adrp
            _ if word & 0x9f00_0000 == 0x9000_0000 => {
                let pages = signed(bits(5, 19) << 2 | bits(29, 2), 21);
                registers[to] = Some((at & !0xfff).wrapping_add(pages << 12));
                None
            }
            // add
            _ if word >> 22 == 0x244 => {
                registers[to] = base.map(|base| base.wrapping_add(bits(10, 12)));
                registers[to].map(Reference::Data)
            }
            // ldr
            _ if word >> 22 & 0xff == 0xe5 => Some(Reference::Data(
                base?.wrapping_add(bits(10, 12) << bits(30, 2)),
            )),
            _ => None,
        }
    };
    instructions.zip(addresses).filter_map(reference).collect()
}

#[test]
fn calls_jumps_and_addresses_are_found() {
    let code: [u32; 8] = [
        0x9400_0010, // bl .+0x40
        0x17ff_fffe, // b .-8
        0xb400_0080, // cbz x0, .+0x10
        0xb000_0001, // adrp x1, the next page
        0x9100_8021, // add x1, x1, #0x20
        0xb940_1022, // ldr w2, [x1, #0x10]
        0xf940_0c22, // ldr x2, [x1, #0x18]
        0xd61f_0040, // br x2
    ];
    let expected = [
        Reference::Call(0x1040),
        Reference::Jump(0xffc),
        Reference::Branch(0x1018),
        Reference::Data(0x2020),
        Reference::Data(0x2030),
        Reference::Data(0x2038),
        Reference::ComputedJump { at: 0x101c },
    ];
    assert_eq!(references(bytemuck::cast_slice(&code), 0x1000), expected);
}
