//! Compiles a file's unwind data into pages of rules, on demand.
//!
//! An address takes its rule from its runtime's own table, else from `.eh_frame` or `.debug_frame`, else from the
//! instructions themselves. The file is untrusted: no bytes cause a panic, and the work for a page
//! is bounded. `docs/internals/unwinding.md` has the limits and the measured accuracy.

#[cfg(any(target_arch = "aarch64", all(test, feature = "kernel")))]
pub(super) mod aarch64;
pub(super) mod architecture;
pub(super) mod eh_frame_gaps;
mod frames;
mod layout;
pub(super) mod spans;
mod symbols;
#[cfg(target_arch = "x86_64")]
pub(super) mod x86_64;

use std::cell::OnceCell;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::ops::Range;

use anyhow::{Result, ensure};
use lru::LruCache;
use memchr::memmem;
use profiler_common::page::{PAGE_BYTES, Row};

use super::runtimes::{self, FunctionTable, TableFunction, TableRules};
use architecture::Analysis;
use frames::{Coverage, Frames, Function};
use layout::{Extent, Layout};
use spans::Spans;

/// The most unwind data that is evaluated for one page. Functions past it are `Unsupported`.
const MAX_ENTRY_BYTES_PER_PAGE: usize = 4 << 20;
/// The most code that is analysed for one page. Only a corrupt index leads past it.
const MAX_CODE_BYTES_PER_PAGE: u64 = 768 << 10;
/// Symbol tables grow with the file, so they are read only for bare code that is at least this
/// fraction of it. Less is start-up code or stubs, which need no symbols.
const SYMBOLS_FROM_ONE_PART_IN: u64 = 256;
/// V8's builtins are one stretch of bare code, of about a megabyte.
const LEAST_BUILTIN_BYTES: u64 = 256 << 10;
/// No alignment of functions leaves more padding.
const MAX_PADDING_BYTES: u64 = 64;
/// For how many pages' worth of code the derived functions are remembered.
const REMEMBERED_PAGES: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// The compiler for this machine's code.
#[cfg(target_arch = "aarch64")]
pub type RuleCompiler = Compiler<aarch64::Aarch64>;
/// The compiler for this machine's code.
#[cfg(target_arch = "x86_64")]
pub type RuleCompiler = Compiler<x86_64::X86_64>;

/// The rules of one file. It owns only indexes, so every call takes the same file's bytes again.
pub struct Compiler<A> {
    layout: Layout,
    table: OnceCell<Option<FunctionTable>>,
    eh_frame: OnceCell<Option<Frames>>,
    debug_frame: OnceCell<Option<Frames>>,
    separate_debug_frame: OnceCell<Option<Frames>>,
    symbols: OnceCell<Vec<u64>>,
    has_v8: OnceCell<bool>,
    /// By the first address that was asked about.
    derived_functions: LruCache<u64, Vec<Range<u64>>>,
    architecture: PhantomData<A>,
}

/// What may still be spent on a page, and the last analysis made for it.
struct PageBudget<Derived> {
    entry_bytes: usize,
    code_bytes: u64,
    derived: Option<Derived>,
}

impl<Derived> PageBudget<Derived> {
    fn new() -> Self {
        Self {
            entry_bytes: MAX_ENTRY_BYTES_PER_PAGE,
            code_bytes: MAX_CODE_BYTES_PER_PAGE,
            derived: None,
        }
    }
}

/// Where the rules of an address come from.
enum RuleSource<'a> {
    Listed(TableFunction<'a>),
    /// An entry, in the file with these bytes.
    Described(&'a Frames, &'a [u8], Function),
    /// Instructions that nothing describes.
    Bare {
        code: Extent,
        section: Extent,
    },
    /// Padding, up to this address.
    Padding(u64),
    /// Headers or constants, up to this address.
    Data(u64),
}

impl<A: TableRules> Compiler<A> {
    /// Reads the headers, and nothing else.
    pub fn new(elf: &[u8]) -> Result<Self> {
        Ok(Self {
            layout: Layout::read(elf)?,
            table: OnceCell::new(),
            eh_frame: OnceCell::new(),
            debug_frame: OnceCell::new(),
            separate_debug_frame: OnceCell::new(),
            symbols: OnceCell::new(),
            has_v8: OnceCell::new(),
            derived_functions: LruCache::sparse(REMEMBERED_PAGES),
            architecture: PhantomData,
        })
    }

    /// The rows of a page: sorted, the first at 0, equal neighbours merged. `debug` is the separate
    /// debug file, if one was found.
    pub fn page(&mut self, elf: &[u8], debug: Option<&[u8]>, page: u32) -> Result<Vec<Row>> {
        ensure!(
            page <= u32::MAX / PAGE_BYTES,
            "page {page} lies past the first 4 GiB of the file"
        );
        if self.layout.machine != A::MACHINE {
            return Ok(vec![Row::packed(0, A::pack(A::UNSUPPORTED))]);
        }
        let Range { start, end } = page_offsets(page);
        let mut by_offset = Spans::starting_at(start);
        let mut work = PageBudget::new();
        for &segment in &self.layout.code {
            let Some(part) = segment.at_offsets(by_offset.end()..end) else {
                continue;
            };
            by_offset.extend_to(part.offset, A::MISSING);
            let mut spans = self.compile(elf, debug, segment, part.addresses(), &mut work);
            A::apply_idioms(elf, segment, part.addresses(), &mut spans);
            for (addresses, rule) in spans.iter() {
                by_offset.extend_to(addresses.end - part.address + part.offset, rule);
            }
        }
        by_offset.extend_to(end, A::MISSING);
        let rows = by_offset.iter();
        Ok(rows
            .map(|(offsets, rule)| Row::packed(offsets.start as u32, A::pack(rule)))
            .collect())
    }

    /// The file offsets of the function that holds this one.
    pub fn function(&mut self, elf: &[u8], offset: u32) -> Option<Range<u32>> {
        let page = page_offsets(offset / PAGE_BYTES);
        let offset = u64::from(offset);
        let mut segments = self.layout.code.iter();
        let segment = *segments.find(|segment| segment.offsets().contains(&offset))?;
        let address = offset - segment.offset + segment.address;
        let function = match self.rule_source(elf, None, segment, address) {
            RuleSource::Listed(function) => function.addresses,
            RuleSource::Described(_, _, function) => function.addresses,
            // Their analysis would take seconds, and find no true bounds.
            RuleSource::Bare { code, .. } if self.is_builtins(elf, code) => return None,
            RuleSource::Bare { code, section } if self.layout.machine == A::MACHINE => {
                let page = segment.at_offsets(page)?.addresses();
                let wanted = code.at_addresses(page.clone())?.addresses();
                if !self.derived_functions.contains(&wanted.start) {
                    let mut functions = self
                        .derive(elf, code, section, &page, &mut PageBudget::new())?
                        .functions(code.address);
                    functions.retain(|it| it.start < wanted.end && it.end > wanted.start);
                    functions.shrink_to_fit();
                    self.derived_functions.put(wanted.start, functions);
                }
                let mut functions = self.derived_functions.get(&wanted.start)?.iter();
                functions
                    .find(|function| function.contains(&address))?
                    .clone()
            }
            _ => return None,
        };
        let offsets = segment.at_addresses(function)?.offsets();
        Some(offsets.start as u32..offsets.end.try_into().unwrap_or(u32::MAX))
    }

    /// The file offset and the usual name of the trampoline that a frame at this offset is in.
    /// C libraries give those no size, and start their unwind data a byte early.
    pub fn trampoline(&self, elf: &[u8], offset: u32) -> Option<(u32, &'static str)> {
        let mut segments = self.layout.code.iter();
        let segment = segments.find(|segment| segment.offsets().contains(&offset.into()))?;
        (self.layout.machine == A::MACHINE).then_some(())?;
        let first = segment.offset as usize;
        let (start, name) = A::trampoline(segment.bytes(elf), offset as usize - first)?;
        Some(((first + start).try_into().ok()?, name))
    }

    /// Whether any of these offsets, which lie in one segment, is in a [trampoline](Self::trampoline).
    pub fn has_trampoline(&self, elf: &[u8], offsets: Range<u32>) -> bool {
        const REACH: usize = 32;
        let near = (offsets.start as usize).saturating_sub(REACH)..offsets.end as usize + REACH;
        let near = elf
            .get(near.start..near.end.min(elf.len()))
            .unwrap_or_default();
        (A::TRAMPOLINE_MARKS.iter()).any(|mark| memmem::find(near, mark).is_some())
            && offsets
                .into_iter()
                .any(|it| self.trampoline(elf, it).is_some())
    }

    fn compile(
        &self,
        elf: &[u8],
        debug: Option<&[u8]>,
        segment: Extent,
        wanted: Range<u64>,
        work: &mut PageBudget<A::Derived>,
    ) -> Spans<A::Rule> {
        let mut spans = Spans::starting_at(wanted.start);
        let mut address = wanted.start;
        while address < wanted.end {
            match self.rule_source(elf, debug, segment, address) {
                RuleSource::Listed(function) => {
                    let end = function.addresses.end.min(wanted.end);
                    let code = segment.at_addresses(function.addresses.clone());
                    let code = code.map_or(&[][..], |code| code.bytes(elf));
                    runtimes::compile::<A>(&function, code, end, &mut spans);
                    spans.extend_to(end, A::MISSING);
                }
                RuleSource::Described(frames, file, function) => {
                    let end = function.addresses.end.min(wanted.end);
                    if self.layout.is_program && function.addresses.start == self.layout.entry {
                        // A `_start` written in C is described as if it had a caller.
                        spans.extend_to(end, A::OUTERMOST);
                    } else if let Some(rest) = work.entry_bytes.checked_sub(function.entry_bytes) {
                        work.entry_bytes = rest;
                        let mut rules = Spans::starting_at(spans.end());
                        frames.compile::<A>(file, &function, end, &mut rules);
                        if let Some(code) = segment.at_addresses(function.addresses.clone())
                            && (rules.only()).is_some_and(|it| A::contradicts(code.bytes(elf), it))
                            && frames.has_one_rule::<A>(file, &function)
                        {
                            // Assembly may have an entry that says nothing of its frame.
                            rules = self.derived_rules(elf, code, code, spans.end(), &wanted, work);
                        }
                        for (addresses, rule) in rules.iter() {
                            spans.extend_to(addresses.end, rule);
                        }
                    } else {
                        spans.extend_to(end, A::UNSUPPORTED);
                    }
                }
                RuleSource::Bare { code, section } => {
                    let bare = self.derived_rules(elf, code, section, spans.end(), &wanted, work);
                    let is_v8 = self.is_builtins(elf, code);
                    for (addresses, rule) in bare.iter() {
                        // Generated code may well keep a frame pointer, as V8's builtins do.
                        let guess = is_v8 || (self.layout.is_generated && rule == A::MISSING);
                        spans.extend_to(
                            addresses.end,
                            if guess {
                                A::assuming_frame_pointer(rule)
                            } else {
                                rule
                            },
                        );
                    }
                }
                RuleSource::Padding(end) => {
                    // It takes the rule of the code that it leads to, which saves two rows.
                    address = end;
                    continue;
                }
                RuleSource::Data(end) => spans.extend_to(end.min(wanted.end), A::MISSING),
            }
            address = spans.end();
        }
        spans.extend_to(wanted.end, A::MISSING);
        spans
    }

    /// Whether this bare code is V8's builtins.
    fn is_builtins(&self, elf: &[u8], code: Extent) -> bool {
        code.size >= LEAST_BUILTIN_BYTES && *self.has_v8.get_or_init(|| symbols::has_v8(elf))
    }

    /// Where an address takes its rule from. Each source extends past `address`, so a loop over them ends.
    fn rule_source<'a>(
        &'a self,
        elf: &'a [u8],
        debug: Option<&'a [u8]>,
        segment: Extent,
        address: u64,
    ) -> RuleSource<'a> {
        type Read = fn(&Layout, &[u8]) -> Option<Frames>;
        let sources: [(_, _, Read); 3] = [
            (&self.eh_frame, Some(elf), Frames::eh_frame),
            (&self.debug_frame, Some(elf), Frames::debug_frame),
            (&self.separate_debug_frame, debug, Frames::debug_frame),
        ];
        let mut gap = segment;
        if let Some(table) = self.table.get_or_init(|| FunctionTable::find(elf)) {
            gap = match table.locate(elf, address) {
                Ok(function) => return RuleSource::Listed(function),
                Err(addresses) => gap.at_addresses(addresses).unwrap_or(gap),
            };
            if gap.size < MAX_PADDING_BYTES && A::is_padding(gap.bytes(elf)) {
                return RuleSource::Padding(gap.addresses().end);
            }
        }
        for (frames, file, read) in sources {
            let Some(file) = file else { continue };
            let Some(frames) = frames.get_or_init(|| read(&self.layout, file)) else {
                continue;
            };
            gap = match frames.locate(file, address) {
                Coverage::Function(function) => {
                    return RuleSource::Described(frames, file, function);
                }
                Coverage::Gap(addresses) => gap.at_addresses(addresses).unwrap_or(gap),
            };
            if gap.size < MAX_PADDING_BYTES && A::is_padding(gap.bytes(elf)) {
                return RuleSource::Padding(gap.addresses().end);
            }
        }
        match self.layout.instructions_at(segment, address) {
            Ok(section) => RuleSource::Bare {
                code: gap.at_addresses(section.addresses()).unwrap_or(gap),
                section,
            },
            Err(next) => RuleSource::Data(next.min(gap.addresses().end)),
        }
    }

    /// The rules of `code`, from the address `start` to its end or the page's.
    fn derived_rules(
        &self,
        elf: &[u8],
        code: Extent,
        section: Extent,
        start: u64,
        page: &Range<u64>,
        work: &mut PageBudget<A::Derived>,
    ) -> Spans<A::Rule> {
        let end = code.addresses().end.min(page.end);
        let mut spans = Spans::starting_at(start);
        if let Some(derived) = self.derive(elf, code, section, page, work) {
            derived.compile(end, &mut spans);
        }
        spans.extend_to(end, A::MISSING);
        spans
    }

    /// Analyses the bare `code` that lies in a page, given by its addresses. If that leaves doubts,
    /// the rest of the section is taken in too, for the calls and jumps that lead here.
    fn derive<'a>(
        &self,
        elf: &[u8],
        code: Extent,
        section: Extent,
        page: &Range<u64>,
        work: &'a mut PageBudget<A::Derived>,
    ) -> Option<&'a A::Derived> {
        let symbols: &[u64] = if code.size < elf.len() as u64 / SYMBOLS_FROM_ONE_PART_IN {
            &[]
        } else {
            self.symbols.get_or_init(|| symbols::entries(elf))
        };
        let wanted = code.at_addresses(page.clone())?.addresses();
        for window in [code, section].map(|extent| architecture::window(extent, page.clone())) {
            if work
                .derived
                .as_ref()
                .is_some_and(|last| last.answers(&wanted, window))
            {
                break;
            }
            work.code_bytes = work.code_bytes.checked_sub(window.size)?;
            work.derived = Some(A::Derived::new(&self.layout, elf, window, symbols));
        }
        work.derived.as_ref()
    }
}

fn page_offsets(page: u32) -> Range<u64> {
    let start = u64::from(page) * u64::from(PAGE_BYTES);
    start..start + u64::from(PAGE_BYTES)
}
