//! Names the code at an offset. Asked to, it names the code around it too: a program seldom stops
//! twice at the same instruction, but keeps stopping in the same functions.

use std::ops::Range;

use anyhow::{Context, Result};
use indexmap::IndexSet;

use super::binary::Binary;
use super::memory::{MemoryUsage, STEP_BYTES};
use crate::inspect::elf::{Dwarf, Position, is_stub};
use crate::inspect::protocol::{Block, Blocks, Depth, FULL_ANSWER, IlPlace, MAX_LINES};
use crate::inspect::spelling;

/// A block lies within an aligned stretch of this many bytes, and has at most this many runs.
const BLOCK_BYTES: u64 = 4096;
const MAX_RUNS: usize = 128;
/// What a block of several runs may take in a message.
const MAX_BLOCK_MESSAGE: usize = FULL_ANSWER / 4;
/// An answer ends after this many runs, to stay far from the limit on its CPU time.
const MAX_RUNS_OF_ANSWER: usize = 8192;

impl Binary {
    /// Blocks for as many of the ascending offsets as fit in an answer, and in memory.
    pub fn names(
        &mut self,
        offsets: &[u32],
        (depth, wants_blocks): (Depth, bool),
        usage: &MemoryUsage,
    ) -> Result<Blocks> {
        // It lasts for one request, because what blazesym has parsed is freed no other way.
        let images = match depth {
            Depth::Dwarf if self.needs_dwarf(offsets) => Some(self.map_dwarf()?),
            _ => None,
        };
        let mut dwarf = images.as_ref().map(Dwarf::open).transpose()?;
        let had_symbols = self.caches.symbols.is_some();
        let (mut bytes, mut runs, mut named_until, mut ceiling) = (Vec::new(), 0, 0, None);
        // Without DWARF, a block touches a few pages at most.
        let look_every = if dwarf.is_some() { 4 } else { 16 };
        for (n, &offset) in offsets.iter().enumerate() {
            if u64::from(offset) >= named_until {
                let block = self.block(offset, dwarf.as_mut(), wants_blocks);
                named_until = block.end();
                runs += block.runs.len();
                bytes = postcard::to_extend(&block, bytes)?;
            }
            // The first block pays for the indexes, and is not held against the rest.
            let ceiling = *ceiling.get_or_insert_with(|| usage.resident() + STEP_BYTES);
            let is_full = bytes.len() > FULL_ANSWER || runs > MAX_RUNS_OF_ANSWER;
            if is_full || (n % look_every == look_every - 1 && usage.resident() > ceiling) {
                break;
            }
        }
        Ok(Blocks {
            bytes,
            read_symbols: !had_symbols && self.caches.symbols.is_some(),
            read_dwarf: dwarf.is_some(),
        })
    }

    pub fn method(&self, place: IlPlace) -> Result<Blocks> {
        let assemblies = self.assemblies(place.assembly.into());
        let position = assemblies.and_then(|it| it.method(self.bytes(), place));
        let block = BlockBuilder::of_byte(0, vec![position.context("there is no such method")?]);
        Ok(Blocks {
            bytes: postcard::to_stdvec(&block)?,
            read_symbols: false,
            read_dwarf: false,
        })
    }

    /// The block of an offset in an assembly's precompiled code, if it has at most so many bytes.
    fn precompiled_block(&self, offset: u32, bytes: u32) -> Option<Block> {
        let start = offset - offset % bytes;
        let within = start..start.checked_add(bytes)?;
        let (first, runs) = (self.assemblies(offset.into())?).runs(self.bytes(), offset, within)?;
        let mut builder = BlockBuilder::at(first);
        let fits = runs.into_iter().all(|(length, position)| {
            builder.push(length as u16, vec![position]);
            builder.message_bytes() < MAX_BLOCK_MESSAGE
        });
        fits.then_some(builder.block)
    }

    /// The symbol table names the outermost function at either depth, so that its samples stay
    /// together when DWARF arrives.
    fn block(&mut self, offset: u32, mut dwarf: Option<&mut Dwarf>, wants_blocks: bool) -> Block {
        if let Some((function, address)) = self.table_function(offset) {
            return BlockBuilder::of_byte(offset, function.positions(address));
        }
        let precompiled = wants_blocks.then(|| self.precompiled_block(offset, BLOCK_BYTES as u32));
        if let Some(block) = (precompiled.flatten()).or_else(|| self.precompiled_block(offset, 1)) {
            return block;
        }
        let trampoline = self.trampoline(offset);
        let at = trampoline.map_or(offset, |(start, _)| start);
        let address = self.image.address_of(at);
        let symbol = address.and_then(|address| self.symbol(at, address));
        let symbol = symbol.or(trampoline.map(|(_, name)| name.into()));
        let function = symbol.is_none().then(|| self.function(at)).flatten();
        let unnamed = format!("+{:#x}", function.map_or(at, |function| function.start));
        let positions = |dwarf: Option<&mut Dwarf>, address: Option<u64>| {
            let found = dwarf.zip(address).and_then(|(it, at)| it.positions(at));
            let mut positions = found.unwrap_or_else(|| vec![Position::default()]);
            if symbol.is_some() || positions[0].function.is_empty() {
                positions[0].function = symbol.as_ref().unwrap_or(&unnamed).clone();
            }
            positions
        };

        if let Some(address) = address.filter(|_| wants_blocks && trampoline.is_none())
            && let Some(bounds) = self.bounds(offset, address, dwarf.as_deref_mut())
        {
            let mut builder = BlockBuilder::at(offset - (address - bounds[0]) as u32);
            let fits = bounds.windows(2).all(|run| {
                let positions = positions(dwarf.as_deref_mut(), Some(run[0]));
                builder.push((run[1] - run[0]) as u16, positions);
                builder.message_bytes() < MAX_BLOCK_MESSAGE
            });
            if fits {
                return builder.block;
            }
        }
        BlockBuilder::of_byte(offset, positions(dwarf, address))
    }

    /// The addresses at which the runs of an offset's block begin and end. Every offset of the block
    /// gives the same, so that blocks do not overlap.
    fn bounds(&mut self, offset: u32, address: u64, dwarf: Option<&mut Dwarf>) -> Option<Vec<u64>> {
        let around = self.same_symbol_around(offset, address)?;
        let Some(dwarf) = dwarf else {
            return Some(vec![around.start, around.end]);
        };
        let bounds = dwarf.bounds(address, around)?;
        let run = bounds.partition_point(|&it| it <= address).checked_sub(1)?;
        let first = run - run % MAX_RUNS;
        Some(bounds[first..bounds.len().min(first + MAX_RUNS + 1)].to_vec())
    }

    /// The addresses that have the same outermost function as this one, within the size of a block.
    fn same_symbol_around(&mut self, offset: u32, address: u64) -> Option<Range<u64>> {
        let origin = address.checked_sub(offset.into())?;
        let first = address - u64::from(offset) % BLOCK_BYTES;
        let common = |a: Range<u64>, b: Range<u64>| a.start.max(b.start)..a.end.min(b.end);
        let (between, is_covered) = self.symbols().between_bounds(address)?;
        let mut around = common(between, first..first.checked_add(BLOCK_BYTES)?);
        if !is_covered {
            let function = self.function(offset)?;
            let [start, end] = [function.start, function.end].map(u64::from);
            around = common(around, origin + start..origin.saturating_add(end));
            let offsets = (around.start - origin) as u32..(around.end - origin) as u32;
            (!self.has_trampoline(offsets)).then_some(())?;
        }
        (around.contains(&address) && !is_stub(&self.image, address)).then_some(around)
    }
}

/// Spells each distinct string of a block once.
struct BlockBuilder {
    block: Block,
    strings: IndexSet<String>,
}

impl BlockBuilder {
    fn at(first: u32) -> Self {
        let block = Block {
            first,
            ..Block::default()
        };
        let strings = IndexSet::new();
        Self { block, strings }
    }

    fn of_byte(offset: u32, positions: Vec<Position>) -> Block {
        let mut builder = Self::at(offset);
        builder.push(1, positions);
        builder.block
    }

    /// Takes the functions of the next `length` bytes, outermost first.
    fn push(&mut self, length: u16, mut positions: Vec<Position>) {
        if positions.len() > MAX_LINES {
            // The real function and the innermost ones say the most.
            positions.drain(1..=positions.len() - MAX_LINES);
        }
        self.block.runs.push((length, positions.len() as u8));
        for it in positions {
            let (function, file) = (self.number(&it.function), self.number(&it.file));
            (self.block.lines).push([function, file, it.line, it.start_line]);
        }
    }

    fn number(&mut self, text: &str) -> u32 {
        let (number, is_new) = self.strings.insert_full(spelling::shorten(text));
        if is_new {
            self.block.text.push_str(&self.strings[number]);
            self.block.lengths.push(self.strings[number].len() as u16);
        }
        number as u32
    }

    /// A line takes up to 20 bytes, and the lengths of its strings 4.
    fn message_bytes(&self) -> usize {
        self.block.text.len() + self.block.lines.len() * 24
    }
}
