//! The ways in which .NET packs numbers. Each read is checked against the end of its bytes.

/// The little-endian number of `width` bytes at an offset. `width` is at most 4.
pub fn fixed(bytes: &[u8], offset: usize, width: usize) -> Option<u32> {
    Some(crate::inspect::number(bytes.get(offset..)?.get(..width)?) as u32)
}

/// The bytes that are yet to be read.
#[derive(Clone, Copy)]
pub struct NumberReader<'a>(pub &'a [u8]);

impl<'a> NumberReader<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn fixed(&mut self, width: usize) -> Option<u32> {
        fixed(self.take(width)?, 0, width)
    }

    pub fn long(&mut self) -> Option<u64> {
        self.take(8).map(crate::inspect::number)
    }

    /// ECMA-335's form, with how many bits it has. The first bits give the length.
    fn compressed_bits(&mut self) -> Option<(u32, u32)> {
        let (length, bits) =
            *[(1, 7), (2, 14), (4, 29)].get(self.0.first()?.leading_ones() as usize)?;
        let all = (self.take(length)?.iter()).fold(0, |all, &byte| all << 8 | u32::from(byte));
        Some((all & ((1 << bits) - 1), bits))
    }

    pub fn compressed(&mut self) -> Option<u32> {
        Some(self.compressed_bits()?.0)
    }

    /// The sign is the lowest bit.
    pub fn compressed_signed(&mut self) -> Option<i32> {
        let (value, bits) = self.compressed_bits()?;
        Some((value >> 1) as i32 - ((value & 1) << (bits - 1)) as i32)
    }

    /// ReadyToRun's form, with how many bits it has. The lowest bits give the length.
    fn native_bits(&mut self) -> Option<(u32, u32)> {
        match self.0.first()?.trailing_ones() + 1 {
            length @ ..5 => Some((self.fixed(length as usize)? >> length, 7 * length)),
            5 => Some((fixed(self.take(5)?, 1, 4)?, 32)),
            _ => None,
        }
    }

    pub fn native(&mut self) -> Option<u32> {
        Some(self.native_bits()?.0)
    }

    pub fn native_signed(&mut self) -> Option<i32> {
        let (value, bits) = self.native_bits()?;
        Some((value << (32 - bits)) as i32 >> (32 - bits))
    }
}

/// Numbers of three bits a nibble, highest first. The fourth bit says that more follow.
pub struct Nibbles<'a> {
    bytes: &'a [u8],
    read: usize,
}

impl<'a> Nibbles<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, read: 0 }
    }

    pub fn number(&mut self) -> Option<u32> {
        let mut value = 0_u32;
        for _ in 0..u32::BITS.div_ceil(3) {
            let nibble = self.bytes.get(self.read / 2)? >> (self.read % 2 * 4);
            self.read += 1;
            value = value << 3 | u32::from(nibble & 7);
            if nibble & 8 == 0 {
                return Some(value);
            }
        }
        None
    }

    /// From the next whole byte on.
    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.read.div_ceil(2)..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_of_the_standard_are_read() {
        let mut unsigned = NumberReader(&[0x7f, 0xae, 0x57, 0xc0, 0, 0x40, 0, 0xe0]);
        let read = [(); 4].map(|()| unsigned.compressed());
        assert_eq!(read, [Some(0x7f), Some(0x2e57), Some(0x4000), None]);

        let mut signed = NumberReader(&[0x06, 0x7b, 0x80, 0x01, 0xc0, 0, 0, 0x01]);
        let read = [(); 4].map(|()| signed.compressed_signed().unwrap());
        assert_eq!(read, [3, -3, -8192, -268_435_456]);
    }
}
