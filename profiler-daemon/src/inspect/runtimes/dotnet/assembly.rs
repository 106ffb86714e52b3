//! One assembly, as it is read for one request: the names and lines of its methods.

use std::cell::OnceCell;
use std::ops::Range;

use super::metadata::Metadata;
use super::methods::{self, Method};
use super::pdb::{self, Pdb, SequencePoint};
use super::pe::{Directory, Pe};
use super::ready_to_run::{MethodIndex, ReadyToRun};
use crate::budget::MemoryLimit;
use crate::inspect::elf::Position;

const MAX_EMBEDDED_PDB_BYTES: usize = 32 << 20;
/// The name of the runtime's small pieces of code that lead from a call to its method.
pub const STUB: &str = "[stub]";

/// What is kept of an assembly between requests.
#[derive(Default)]
pub struct AssemblyCaches {
    methods: OnceCell<Option<MethodIndex>>,
    embedded_pdb: OnceCell<Option<Vec<u8>>>,
}

pub struct Assembly<'a> {
    pub pe: Pe<'a>,
    /// Where it begins in its file, which is 0 unless that is a single-file program.
    pub origin: u32,
    /// The file that has been proved to be its PDB.
    pub pdb_file: Option<&'a [u8]>,
    pub caches: &'a AssemblyCaches,
    pub memory: MemoryLimit,
}

/// A method's name, and its statements if they are known.
struct Source<'a> {
    name: String,
    lines: Option<(Pdb<'a>, Vec<SequencePoint>)>,
}

impl Source<'_> {
    fn position(&self, il_offset: Option<u32>) -> Position {
        let line = self.lines.as_ref().and_then(|(pdb, points)| {
            // What comes before the first statement counts as that.
            let after = points.partition_point(|point| Some(point.il_offset) <= il_offset);
            let point = points.get(after.saturating_sub(1))?;
            Some((
                pdb.path(point.document)?,
                il_offset.map_or(0, |_| point.line),
            ))
        });
        let ((file, line), function) = (line.unwrap_or_default(), self.name.clone());
        Position {
            function,
            file,
            line,
            start_line: 0,
        }
    }
}

impl<'a> Assembly<'a> {
    fn source(&self, method: Method) -> Option<Source<'a>> {
        let metadata = Metadata::parse(self.pe.part(self.pe.directory(Directory::Cli)?, 8)?)?;
        let name = methods::name(&metadata, method)?;
        let lines = match method {
            Method::Defined(row) => self
                .pdb()
                .and_then(|pdb| pdb.points(row).map(|it| (pdb, it))),
            _ => None,
        };
        Some(Source { name, lines })
    }

    fn pdb(&self) -> Option<Pdb<'a>> {
        let unpack = || pdb::embedded(&self.pe, self.memory.share(MAX_EMBEDDED_PDB_BYTES));
        let embedded = || self.caches.embedded_pdb.get_or_init(unpack).as_deref();
        Pdb::parse(self.pdb_file.or_else(embedded)?)
    }

    /// A place in the IL of the method in this row.
    pub fn method(&self, row: u32, il_offset: Option<u32>) -> Option<Position> {
        Some(self.source(Method::Defined(row))?.position(il_offset))
    }

    /// The precompiled function that holds an offset of the assembly, as far as it is `within` these
    /// offsets: runs of bytes that have the same line.
    pub fn runs(&self, offset: u32, within: Range<u32>) -> Option<Vec<(Range<u32>, Position)>> {
        let (image, address) = (ReadyToRun::of(self.pe)?, self.pe.address_of(offset)?);
        let named = |function: String| Position {
            function,
            ..Position::default()
        };
        let offset_of = |at: u32| {
            let at = i64::from(at) - i64::from(address) + i64::from(offset);
            at.clamp(within.start.into(), within.end.into()) as u32
        };
        if let Some(thunks) = image.thunks().filter(|it| it.contains(&address)) {
            return Some(vec![(
                offset_of(thunks.start)..offset_of(thunks.end),
                named(STUB.into()),
            )]);
        }
        let function = image
            .functions_from(address)
            .next()
            .filter(|it| it.addresses.contains(&address))?;
        let Range { start, end } = function.addresses;
        let index = self.caches.methods.get_or_init(|| image.index()).as_ref();
        let method = index.and_then(|index| index.method_of(function.index));
        let Some((first, source)) = method.and_then(|(first, it)| Some((first, self.source(it)?)))
        else {
            let in_file = (self.origin).saturating_add(offset.saturating_sub(address - start));
            let name = format!("+{in_file:#x}");
            return Some(vec![(offset_of(start)..offset_of(end), named(name))]);
        };
        let bounds = source.lines.as_ref().and_then(|_| image.bounds(first));
        let changes = bounds
            .iter()
            .flat_map(|(bounds, origin)| bounds.0.iter().map(|it| origin.saturating_add(it.0)));
        let mut edges = vec![start];
        edges.extend(changes.filter(|at| (start..end).contains(at)).chain([end]));
        let runs = edges.windows(2).filter_map(|run| {
            let offsets = Some(offset_of(run[0])..offset_of(run[1])).filter(|it| !it.is_empty())?;
            let il_offset = (bounds.as_ref())
                .and_then(|(it, origin)| it.il_offset(run[0].checked_sub(*origin)?));
            Some((offsets, source.position(il_offset)))
        });
        Some(runs.collect())
    }
}
