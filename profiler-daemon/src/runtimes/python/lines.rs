//! Reads a code object's table of lines. Each function gives the line of the instruction with an
//! index, or nothing if it has none or the table ends first.

use profiler_common::runtimes::interpreted::MAX_TABLE_BYTES;

/// Up to 3.9: so many bytes of instructions, and then the line changes by so much.
pub fn in_steps(table: &[u8], first_line: u32, instruction: u32) -> Option<u32> {
    let (mut line, mut end) = (first_line, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        end += u32::from(bytes);
        if 2 * instruction < end {
            return Some(line);
        }
        line = line.checked_add_signed((lines as i8).into())?;
    }
    (table.len() < MAX_TABLE_BYTES as usize).then_some(line)
}

/// In 3.10: the line changes by so much, for so many bytes.
pub fn in_ranges(table: &[u8], first_line: u32, instruction: u32) -> Option<u32> {
    let (mut line, mut end) = (first_line, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let has_line = lines as i8 != i8::MIN;
        line = line.checked_add_signed(if has_line { (lines as i8).into() } else { 0 })?;
        end += u32::from(bytes);
        if 2 * instruction < end {
            return has_line.then_some(line);
        }
    }
    None
}

/// From 3.11 on.
pub fn in_locations(table: &[u8], first_line: u32, instruction: u32) -> Option<u32> {
    const NO_LOCATION: u8 = 15;
    let (mut line, mut end) = (i64::from(first_line), 0);
    // Only the first byte of an entry has its top bit set.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed(&entry[1..])?,
            _ => 0,
        };
        end += u32::from(entry[0] & 7) + 1;
        if instruction < end {
            return line.try_into().ok().filter(|_| form != NO_LOCATION);
        }
    }
    None
}

/// Six bits a byte, the lowest first, while the seventh is set. The number's lowest bit is its sign.
fn signed(bytes: &[u8]) -> Option<i64> {
    let length = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let bits = bytes[..=length].iter().rev();
    let number = bits.fold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
    Some(if number & 1 == 0 {
        number >> 1
    } else {
        -(number >> 1)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_form_of_entry_moves_the_line() {
        let table = [
            [0x81, 0x00].as_slice(),         // the same line, for two instructions
            &[0xd8, 4, 9],                   // the next line
            &[0xf8],                         // none
            &[0xe8, 0x48, 0x03],             // 100 further, with no columns
            &[0xf0, 0x07, 0x00, 0x01, 0x01], // 3 back, in the long form
        ]
        .concat();
        let lines = [0, 1, 2, 3, 4, 5, 6].map(|at| in_locations(&table, 10, at).unwrap_or(0));
        assert_eq!(lines, [10, 10, 11, 0, 111, 108, 0]);
    }

    #[test]
    fn older_tables_have_pairs_of_changes() {
        let lines = |line_of: fn(&[u8], u32, u32) -> Option<u32>, table| {
            [0, 1, 2, 3, 4].map(|at| line_of(table, 10, at).unwrap_or(0))
        };
        assert_eq!(
            lines(in_steps, &[0, 1, 4, 2, 2, 0xff]),
            [11, 11, 13, 12, 12]
        );
        assert_eq!(
            lines(in_ranges, &[4, 1, 2, 0x80, 2, 0xff]),
            [11, 11, 0, 10, 0]
        );
    }

    proptest! {
        #[test]
        fn nonsense_gives_no_line_beyond_its_instructions(table: Vec<u8>, first_line: u32) {
            prop_assert_eq!(in_locations(&table, first_line, 8 * table.len() as u32), None);
        }
    }
}
