//! ClickHouse's RowBinary: little-endian numbers, and texts and arrays after their LEB128 length.

use std::io::{self, BufRead, Read};

use crate::query::Weight;

/// No text or array in an answer is longer, so that what is not one cannot exhaust memory.
const MAX_LENGTH: u64 = 16 << 20;

pub trait Encode {
    fn encode(&self, out: &mut Vec<u8>);
}

pub trait Decode: Sized {
    fn decode(from: &mut impl BufRead) -> io::Result<Self>;

    fn decode_many(count: usize, from: &mut impl BufRead) -> io::Result<Vec<Self>> {
        (0..count).map(|_| Self::decode(from)).collect()
    }
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Encode for $number {
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }
        }

        impl Decode for $number {
            fn decode(from: &mut impl BufRead) -> io::Result<Self> {
                let mut bytes = [0; size_of::<Self>()];
                from.read_exact(&mut bytes)?;
                Ok(Self::from_le_bytes(bytes))
            }

            /// Both CPUs that the profiler runs on are little-endian.
            fn decode_many(count: usize, from: &mut impl BufRead) -> io::Result<Vec<Self>> {
                let mut numbers = vec![Self::default(); count];
                from.read_exact(bytemuck::cast_slice_mut(&mut numbers))?;
                Ok(numbers)
            }
        }
    )*};
}

numbers!(u8 u16 u32 u64 f64);

impl Encode for str {
    fn encode(&self, out: &mut Vec<u8>) {
        write_length(out, self.len());
        out.extend_from_slice(self.as_bytes());
    }
}

impl Encode for String {
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_str().encode(out);
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, out: &mut Vec<u8>) {
        (**self).encode(out);
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        array(out, self.iter());
    }
}

pub fn array(out: &mut Vec<u8>, items: impl ExactSizeIterator<Item = impl Encode>) {
    write_length(out, items.len());
    items.for_each(|item| item.encode(out));
}

pub fn write_length(out: &mut Vec<u8>, length: usize) {
    prost::encode_length_delimiter(length, out).expect("a vector has room");
}

fn read_length(from: &mut impl BufRead) -> io::Result<u64> {
    let mut length = 0;
    for shift in (0..28).step_by(7) {
        let byte = u8::decode(from)?;
        length |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 && length <= MAX_LENGTH {
            return Ok(length);
        }
        if byte < 0x80 {
            break;
        }
    }
    Err(io::Error::other("a text or an array is too long"))
}

impl Decode for String {
    fn decode(from: &mut impl BufRead) -> io::Result<Self> {
        let (length, mut bytes) = (read_length(from)?, Vec::new());
        if from.take(length).read_to_end(&mut bytes)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl<T: Decode> Decode for Vec<T> {
    fn decode(from: &mut impl BufRead) -> io::Result<Self> {
        T::decode_many(read_length(from)? as usize, from)
    }
}

/// Two columns: a count and a value.
impl Decode for Weight {
    fn decode(from: &mut impl BufRead) -> io::Result<Self> {
        let (count, value) = Decode::decode(from)?;
        Ok(Self { count, value })
    }
}

macro_rules! rows {
    ($(($($column:ident)*))*) => {$(
        impl<$($column: Decode),*> Decode for ($($column,)*) {
            fn decode(from: &mut impl BufRead) -> io::Result<Self> {
                Ok(($($column::decode(from)?,)*))
            }
        }
    )*};
}

rows!((A B) (A B C) (A B C D) (A B C D E) (A B C D E F)  (A B C D E F G));
