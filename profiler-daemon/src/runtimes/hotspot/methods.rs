//! The names, files and lines of Java methods.

use std::sync::Arc;

use profiler_common::runtimes::hotspot::{Layout, MethodHeader};
use rustc_hash::FxHashMap;

use super::numbers::Numbers;
use super::structs::Structs;
use crate::profile::Line;
use crate::runtimes::managed::Memory;

const MAX_NAME_BYTES: usize = 1000;
/// Lines that a longer table has beyond this are unknown.
const MAX_TABLE_BYTES: usize = 32 << 10;
const HAS_LINES: u8 = 1;
const ENTRY_BYTES: usize = 128;
/// Even in the middle of a batch of frames.
const MAX_CACHE_BYTES: usize = 4 << 20;

pub struct Method {
    pub check: u64,
    function: Arc<str>,
    file: Arc<str>,
    /// Where each line starts in the bytecode, in no order.
    lines: Box<[(u16, u16)]>,
}

impl Method {
    /// At an index into its bytecode.
    pub fn line(&self, index: Option<u32>) -> Line {
        let before = self
            .lines
            .iter()
            .filter(|it| Some(u32::from(it.0)) <= index);
        Line {
            function: Arc::clone(&self.function),
            file: Arc::clone(&self.file),
            line: before.max_by_key(|it| it.0).map_or(0, |it| it.1.into()),
            start_line: 0,
        }
    }
}

pub struct Methods {
    symbol_length: u32,
    symbol_body: u32,
    pool_length: u32,
    const_size: u32,
    const_flags: u32,
    /// Of the index of the source file's name. It is in the class up to JDK 14, and then in its pool.
    source_file: u32,
    is_source_file_in_pool: bool,
    /// By check, which stands for the method's address and names.
    known: FxHashMap<u64, Arc<Method>>,
    bytes: usize,
}

impl Methods {
    pub fn new(structs: &Structs) -> Result<Self, String> {
        const IN_POOL: &str = "ConstantPool::_source_file_name_index";
        Ok(Self {
            symbol_length: structs.get("Symbol::_length")?,
            symbol_body: structs.get("Symbol::_body")?,
            pool_length: structs.get("ConstantPool::_length")?,
            const_size: structs.get("ConstMethod::_constMethod_size")?,
            const_flags: structs.any(&["ConstMethod::_flags._flags", "ConstMethod::_flags"])?,
            source_file: structs.any(&[IN_POOL, "InstanceKlass::_source_file_name_index"])?,
            is_source_file_in_pool: structs.find(IN_POOL).is_some(),
            known: FxHashMap::default(),
            bytes: 0,
        })
    }

    pub fn shrink(&mut self, bytes: usize) {
        if self.bytes > bytes {
            (self.known, self.bytes) = Default::default();
        }
    }

    /// The method that is at an address now.
    pub fn get(&mut self, memory: Memory, layout: &Layout, address: u64) -> Option<Arc<Method>> {
        let mut header = MethodHeader::EMPTY;
        let check = |header: &mut MethodHeader| {
            let check =
                (header.read(&memory, layout, address)).then(|| header.check(&memory, layout));
            check.filter(|&check| check != 0)
        };
        let before = check(&mut header)?;
        if let Some(method) = self.known.get(&before) {
            return Some(Arc::clone(method));
        }
        let class = self.symbol(memory, header.class_name(&memory, layout))?;
        let name = self.symbol(memory, header.name(&memory, layout))?;
        let holder = match self.is_source_file_in_pool {
            true => header.pool(layout),
            false => header.class(&memory, layout),
        };
        let constants: u32 = memory.get(header.pool(layout), self.pool_length)?;
        let file = match memory.get(holder, self.source_file)? {
            // The methods that link method handles have a tiny pool of their own.
            index if index == 0 || u32::from(index) >= constants => String::new(),
            index => self.symbol(memory, header.constant(&memory, layout, index))?,
        };
        let method = Arc::new(Method {
            check: before,
            function: format!("{}.{name}", class_name(&class)).into(),
            file: file.into(),
            lines: self.lines(memory, layout, &header)?,
        });
        // Its class may have been unloaded meanwhile.
        (check(&mut header)? == before).then_some(())?;
        self.shrink(MAX_CACHE_BYTES);
        let texts = method.function.len() + method.file.len();
        self.bytes += ENTRY_BYTES + texts + size_of_val(&*method.lines);
        self.known.insert(before, Arc::clone(&method));
        Some(method)
    }

    fn symbol(&self, memory: Memory, address: u64) -> Option<String> {
        let length = usize::from(memory.get::<u16>(address, self.symbol_length)?);
        let bytes = memory.bytes(address.checked_add(self.symbol_body.into())?, length)?;
        let mut text = cesu8::from_java_cesu8(&bytes).ok()?.into_owned();
        text.truncate(text.floor_char_boundary(MAX_NAME_BYTES));
        (!text.is_empty()).then_some(text)
    }

    fn lines(
        &self,
        memory: Memory,
        layout: &Layout,
        header: &MethodHeader,
    ) -> Option<Box<[(u16, u16)]>> {
        if header.fields.byte(self.const_flags) & HAS_LINES == 0 {
            return Some(Box::default());
        }
        let bytecode = header.bytecode(layout);
        let before = u64::from(layout.fields.const_bytes) + bytecode.bytes;
        let rest = (8 * u64::from(header.fields.u32_at(self.const_size))).checked_sub(before)?;
        let start = header.address.checked_add(before)?;
        let table = memory.bytes(start, (rest as usize).min(MAX_TABLE_BYTES))?;
        Some(line_table(Numbers::new(&table, layout.fields.release)))
    }
}

/// Each entry is a byte with 5 bits of distance in the bytecode and 3 in lines, or else an escape
/// and two signed numbers.
fn line_table(mut numbers: Numbers) -> Box<[(u16, u16)]> {
    const ESCAPE: u8 = 0xff;
    let (mut index, mut line) = (0_u16, 0_u16);
    let next = || {
        let (indexes, lines) = match numbers.byte().filter(|&byte| byte != 0)? {
            ESCAPE => (numbers.signed()? as u16, numbers.signed()? as u16),
            byte => ((byte >> 3).into(), (byte & 7).into()),
        };
        (index, line) = (index.wrapping_add(indexes), line.wrapping_add(lines));
        Some((index, line))
    };
    std::iter::from_fn(next).collect()
}

/// As Java spells it, without what differs from run to run: the address of a hidden class, as in
/// `Shop$$Lambda$12+0x00007f3c9c000a08`, and the serial number of a lambda's.
fn class_name(internal: &str) -> String {
    const LAMBDA: &str = "$$Lambda";
    let name = internal
        .split_once("+0x")
        .map_or(internal, |(name, _)| name);
    let is_serial = |rest: &str| rest.bytes().all(|it| it == b'$' || it.is_ascii_digit());
    let name = match name.rsplit_once(LAMBDA) {
        Some((host, rest)) if is_serial(rest) => &name[..host.len() + LAMBDA.len()],
        _ => name,
    };
    name.replace('/', ".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lambda_has_one_name_in_every_run_and_version() {
        for name in [
            "com/shop/Cart$$Lambda$1",
            "com/shop/Cart$$Lambda$127+0x0000000800c01000",
            "com/shop/Cart$$Lambda+0x00007f3c9c000a08",
        ] {
            assert_eq!(class_name(name), "com.shop.Cart$$Lambda");
        }
        assert_eq!(class_name("Cart$$LambdaTest$1"), "Cart$$LambdaTest$1");
    }

    #[test]
    fn a_line_is_that_of_the_nearest_entry_before_it() {
        // Line 10 at 0, 11 at 4, and back to 9 at 6.
        let table = [0xff, 0, 20, 4 << 3 | 1, 0xff, 4, 3, 0, 7];
        let method = Method {
            check: 0,
            function: Arc::default(),
            file: Arc::default(),
            lines: line_table(Numbers::new(&table, 17)),
        };
        let lines = [0, 3, 4, 9].map(|index| method.line(Some(index)).line);
        assert_eq!((lines, method.line(None).line), ([10, 10, 11, 9], 0));
    }
}
