//! Finds one's way among the entries of `.debug_info`: by address, by reference, and to a parent.
//!
//! A unit is parsed when it is first needed. What cannot be parsed is taken to be absent.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use gimli::{
    AttributeValue, DebuggingInformationEntry, DwAt, DwTag, EndianSlice, LittleEndian, UnitOffset,
};

use super::calls::Calls;
use super::directory::{CodeRanges, Directory, each, parse};
use super::images::Images;
use super::lines::Sequence;
use crate::inspect::elf::Image;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Sections<'a> = gimli::Dwarf<Bytes<'a>>;

/// The longest chain of references from an inlined call to a declaration.
const MAX_HOPS: usize = 16;
const SCOPES: [DwTag; 6] = [
    gimli::DW_TAG_namespace,
    gimli::DW_TAG_class_type,
    gimli::DW_TAG_structure_type,
    gimli::DW_TAG_union_type,
    gimli::DW_TAG_enumeration_type,
    gimli::DW_TAG_subprogram,
];

/// The sections of a file that has no compressed ones.
pub fn sections(image: &Image) -> Option<Sections<'_>> {
    let load = |id: gimli::SectionId| image.contents(id.name()).unwrap_or_default();
    Sections::load(|id| Ok::<_, ()>(Bytes::new(load(id), LittleEndian))).ok()
}

/// The units of one file.
pub struct Units<'a> {
    pub sections: Sections<'a>,
    /// It holds the sections, unless they are a split unit's.
    image: Option<&'a Image>,
    pub directory: Rc<Directory>,
    /// In the order of the directory.
    list: Vec<OnceCell<Option<Box<DwarfUnit<'a>>>>>,
    /// Those of the file that `dwz` has moved entries to.
    shared: Option<Box<Units<'a>>>,
}

pub struct DwarfUnit<'a> {
    pub parsed: gimli::Unit<Bytes<'a>>,
    index: OnceCell<UnitIndex>,
    /// Its table of lines.
    pub sequences: OnceCell<Vec<Sequence>>,
    /// The inlined calls of the function that was last looked up, with that function's offset.
    pub calls: RefCell<Option<(usize, Rc<Calls>)>>,
    /// The qualified names that have been worked out, by offset.
    pub names: RefCell<HashMap<usize, Option<String>>>,
}

#[derive(Default)]
struct UnitIndex {
    /// In order of offset.
    scopes: Vec<NameScope>,
    functions: CodeRanges,
}

/// An entry whose name is part of its children's.
struct NameScope {
    offsets: Range<usize>,
    parent: Option<usize>,
}

impl<'a> Units<'a> {
    pub fn of(images: &'a Images) -> Option<Self> {
        let open = |image, kept: &OnceCell<Rc<Directory>>| {
            let sections = sections(image)?;
            let directory = kept.get_or_init(|| Directory::read(&sections, Some(image)).into());
            Some(Self::new(sections, Some(image), Rc::clone(directory)))
        };
        let [own, shared] = &*images.directories;
        let mut units = open(&images.own, own)?;
        if let Some(image) = &images.shared {
            units.sections.set_sup(sections(image)?);
            units.shared = open(image, shared).map(Box::new);
        }
        Some(units)
    }

    fn new(sections: Sections<'a>, image: Option<&'a Image>, directory: Rc<Directory>) -> Self {
        Self {
            sections,
            image,
            list: directory.starts.iter().map(|_| OnceCell::new()).collect(),
            directory,
            shared: None,
        }
    }

    /// The units of a split file, and the offset of the one that belongs to `skeleton`.
    pub fn split(sections: Sections<'a>, skeleton: &DwarfUnit<'a>) -> Option<(Self, usize)> {
        let directory = Directory::read(&sections, None).into();
        let units = Self::new(sections, None, directory);
        let mut all = units.directory.starts.iter().zip(&units.list);
        let offset = all.find_map(|(&offset, cell)| {
            let mut parsed = parse(&units.sections, offset)?;
            (parsed.dwo_id == skeleton.parsed.dwo_id).then(|| {
                parsed.copy_relocated_attributes(&skeleton.parsed);
                cell.get_or_init(|| Some(DwarfUnit::new(parsed)));
                offset
            })
        })?;
        Some((units, offset))
    }

    /// The unit that holds an offset of `.debug_info`.
    pub fn holding(&self, offset: usize) -> Option<&DwarfUnit<'a>> {
        let starts = &self.directory.starts;
        let at = (starts.partition_point(|&start| start <= offset)).checked_sub(1)?;
        let read = || parse(&self.sections, starts[at]).map(DwarfUnit::new);
        self.list[at].get_or_init(read).as_deref()
    }

    /// The unit that describes the code at an address.
    pub fn at(&self, address: u64) -> Option<&DwarfUnit<'a>> {
        self.holding(self.directory.find(address, &self.sections, self.image)?)
    }

    pub fn entry<'u>(
        &'u self,
        unit: &'u DwarfUnit<'a>,
        offset: usize,
    ) -> Option<DebugEntry<'u, 'a>> {
        Some(DebugEntry {
            units: self,
            unit,
            raw: unit.parsed.entry(UnitOffset(offset)).ok()?,
        })
    }

    /// The function whose code is at an address.
    pub fn function<'u>(
        &'u self,
        unit: &'u DwarfUnit<'a>,
        address: u64,
    ) -> Option<DebugEntry<'u, 'a>> {
        self.entry(unit, self.index(unit).functions.find(address)?)
    }

    fn index<'u>(&self, unit: &'u DwarfUnit<'a>) -> &'u UnitIndex {
        (unit.index).get_or_init(|| self.read_index(&unit.parsed).unwrap_or_default())
    }

    fn read_index(&self, unit: &gimli::Unit<Bytes<'a>>) -> gimli::Result<UnitIndex> {
        let UnitIndex {
            mut scopes,
            mut functions,
        } = UnitIndex::default();
        // The depth and the number of each scope that has not ended.
        let mut open: Vec<(isize, usize)> = Vec::new();
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            while let Some((_, scope)) = open.pop_if(|(level, _)| *level >= depth) {
                scopes[scope].offsets.end = offset.0;
            }
            let Some(form) = entries.read_abbreviation()? else {
                continue;
            };
            entries.skip_attributes(form.attributes())?;
            let mut names = form.attributes().iter().map(|it| it.name());
            if form.tag() == gimli::DW_TAG_subprogram
                && names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
            {
                let ranges = self.sections.die_ranges(unit, &unit.entry(offset)?);
                each(ranges.ok()).for_each(|range| functions.add(range, offset.0));
            }
            if form.has_children() && SCOPES.contains(&form.tag()) {
                let parent = open.last().map(|&(_, scope)| scope);
                open.push((depth, scopes.len()));
                let offsets = offset.0..usize::MAX;
                scopes.push(NameScope { offsets, parent });
            }
        }
        let functions = functions.sorted();
        Ok(UnitIndex { scopes, functions })
    }
}

impl<'a> DwarfUnit<'a> {
    fn new(parsed: gimli::Unit<Bytes<'a>>) -> Box<Self> {
        Box::new(Self {
            parsed,
            index: OnceCell::new(),
            sequences: OnceCell::new(),
            calls: RefCell::default(),
            names: RefCell::default(),
        })
    }
}

#[derive(Clone)]
pub struct DebugEntry<'u, 'a> {
    units: &'u Units<'a>,
    pub unit: &'u DwarfUnit<'a>,
    pub raw: DebuggingInformationEntry<Bytes<'a>>,
}

impl<'u, 'a> DebugEntry<'u, 'a> {
    pub fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub fn offset(&self) -> usize {
        self.raw.offset().0
    }

    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.unit, other.unit) && self.offset() == other.offset()
    }

    /// Another entry of its unit.
    pub fn in_unit(&self, offset: usize) -> Option<Self> {
        self.units.entry(self.unit, offset)
    }

    pub fn text(&self, name: DwAt) -> Option<&'a str> {
        let value = self.raw.attr_value(name)?;
        let text = self.units.sections.attr_string(&self.unit.parsed, value);
        str::from_utf8(text.ok()?.slice())
            .ok()
            .filter(|it| !it.is_empty())
    }

    pub fn name(&self) -> Option<&'a str> {
        self.text(gimli::DW_AT_name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.raw.attr(name)?.udata_value()
    }

    /// The addresses of its code.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let ranges = (self.units.sections).die_ranges(&self.unit.parsed, &self.raw);
        each(ranges.ok()).map(|range| range.begin..range.end)
    }

    /// The entry to which an attribute refers.
    pub fn target(&self, name: DwAt) -> Option<Self> {
        let (units, offset) = match self.raw.attr_value(name)? {
            AttributeValue::UnitRef(offset) => return self.units.entry(self.unit, offset.0),
            AttributeValue::DebugInfoRef(offset) => (self.units, offset.0),
            AttributeValue::DebugInfoRefSup(offset) => (self.units.shared.as_deref()?, offset.0),
            _ => return None,
        };
        let unit = units.holding(offset)?;
        units.entry(unit, offset - unit.parsed.header.offset().0)
    }

    /// This entry, the one that it is an instance of, and so on to the declaration.
    pub fn origins(&self) -> impl Iterator<Item = Self> + use<'u, 'a> {
        let next = |entry: &Self| {
            let origin = entry.target(gimli::DW_AT_abstract_origin);
            origin.or_else(|| entry.target(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self.clone()), next).take(MAX_HOPS)
    }

    /// A function's mangled name.
    pub fn symbol(&self) -> Option<&'a str> {
        let names = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name];
        (self.origins()).find_map(|entry| names.into_iter().find_map(|name| entry.text(name)))
    }

    pub fn children(&self) -> impl Iterator<Item = Self> + use<'u, 'a> {
        let (units, unit) = (self.units, self.unit);
        let cursor = unit.parsed.entries_at_offset(self.raw.offset()).ok();
        let mut cursor = cursor.filter(|_| self.raw.has_children());
        let mut is_first = true;
        std::iter::from_fn(move || {
            let cursor = cursor.as_mut()?;
            let raw = if std::mem::take(&mut is_first) {
                cursor.next_entry().and_then(|_| cursor.next_entry()).ok()?;
                cursor.current()?.clone()
            } else {
                cursor.next_sibling().ok()??.clone()
            };
            Some(Self { units, unit, raw })
        })
    }

    /// The entry of the unit itself.
    pub fn root(&self) -> Option<Self> {
        let offset = self.unit.parsed.header.root_offset();
        self.units.entry(self.unit, offset.0)
    }

    /// The innermost namespace, type or function that holds this entry.
    pub fn parent(&self) -> Option<Self> {
        let scopes = &self.units.index(self.unit).scopes;
        let start = scopes[self.parent_scope(scopes)?].offsets.start;
        self.units.entry(self.unit, start)
    }

    /// The namespaces, types and functions that have the same parent.
    pub fn neighbours(&self) -> impl Iterator<Item = Self> + use<'u, 'a> {
        let (units, unit) = (self.units, self.unit);
        let scopes = &units.index(unit).scopes;
        let parent = self.parent_scope(scopes);
        let end = parent.map_or(usize::MAX, |parent| scopes[parent].offsets.end);
        (scopes[parent.unwrap_or(0)..].iter())
            .take_while(move |scope| scope.offsets.start < end)
            .filter(move |scope| scope.parent == parent)
            .filter_map(move |scope| units.entry(unit, scope.offsets.start))
    }

    fn parent_scope(&self, scopes: &[NameScope]) -> Option<usize> {
        let before = scopes.partition_point(|scope| scope.offsets.start < self.offset());
        let mut outwards = std::iter::successors(before.checked_sub(1), |&it| scopes[it].parent);
        outwards.find(|&it| scopes[it].offsets.contains(&self.offset()))
    }
}
