//! The constant part of a method, and what tells the method from a later one at its address.

use super::layout::{Bounds, Layout};
use crate::counts::mix;
use crate::runtimes::managed::ReadStack;
use crate::runtimes::object::Object;

/// The start of a `ConstMethod`. Its bytecode follows, and then its table of lines.
#[derive(Clone)]
#[repr(C)]
pub struct MethodHeader {
    pub address: u64,
    pub fields: Object<8>,
}

impl MethodHeader {
    pub const EMPTY: Self = Self {
        address: 0,
        fields: Object::EMPTY,
    };

    /// `method` is the address of a `Method`.
    #[inline(always)]
    pub fn read(&mut self, memory: &impl ReadStack, layout: &Layout, method: u64) -> bool {
        self.address = memory.table(method.wrapping_add(layout.fields.method_const.into()));
        self.address != 0 && (self.fields).read(memory, self.address, layout.fields.const_bytes)
    }

    #[inline(always)]
    pub fn bytecode(&self, layout: &Layout) -> Bounds {
        Bounds {
            start: self.address.wrapping_add(layout.fields.const_bytes.into()),
            bytes: self.fields.u16_at(layout.fields.const_code_size).into(),
        }
    }

    #[inline(always)]
    pub fn pool(&self, layout: &Layout) -> u64 {
        self.fields.word(layout.fields.const_pool)
    }

    /// The address of the `Symbol` at an index of its class's constant pool.
    #[inline(always)]
    pub fn constant(&self, memory: &impl ReadStack, layout: &Layout, index: u16) -> u64 {
        let offset = u64::from(layout.fields.pool_bytes) + 8 * u64::from(index);
        // JDK 8 keeps a flag in the lowest bit.
        memory.table(self.pool(layout).wrapping_add(offset)) & !1
    }

    #[inline(always)]
    pub fn name(&self, memory: &impl ReadStack, layout: &Layout) -> u64 {
        self.constant(memory, layout, self.fields.u16_at(layout.fields.const_name))
    }

    #[inline(always)]
    pub fn class(&self, memory: &impl ReadStack, layout: &Layout) -> u64 {
        memory.table((self.pool(layout)).wrapping_add(layout.fields.pool_holder.into()))
    }

    #[inline(always)]
    pub fn class_name(&self, memory: &impl ReadStack, layout: &Layout) -> u64 {
        match self.class(memory, layout) {
            0 => 0,
            class => memory.table(class.wrapping_add(layout.fields.class_name.into())),
        }
    }

    /// A class that is loaded after one of the same shape was unloaded often gets all of its
    /// addresses. But its name is a new `Symbol`, which has a random number.
    ///
    /// It is 0 if a page is absent. That happens to the classes of the JVM's shared archive, which
    /// are never unloaded.
    #[inline(never)]
    pub fn check(&self, memory: &impl ReadStack, layout: &Layout) -> u64 {
        let class_name = self.class_name(memory, layout);
        if class_name == 0 {
            return 0;
        }
        let (symbol, name) = (memory.table(class_name), self.name(memory, layout));
        if symbol == 0 || name == 0 {
            return 0;
        }
        let words = [class_name, symbol & layout.symbol_bits, name];
        words.into_iter().fold(self.address, mix) | 1
    }
}
