//! Turns the child's replies into the daemon's values. The child has read untrusted files, so
//! nothing passes unless it keeps every limit and invariant.

use std::sync::Arc;

use profiler_common::allocations::Call;
use profiler_common::page::Row;
use profiler_common::thread_labels::{CUSTOM, GO_SLICE, Layout, MAX_THREAD_OFFSET};

use super::cache::Entry;
use super::connection::Failure;
use super::protocol::{
    Block, Blocks, Content, Description, MAX_ALLOCATOR_PLACES, MAX_BUILD_ID, MAX_LINES,
    MAX_NEAREST, MAX_PLACES, MAX_RUNTIME_WORDS, MAX_TEXT, Recognised, Reply, SplitLink,
};
use crate::profile::Line;

/// Where the functions of one name are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// The file offset of each one's first instruction, in ascending order.
    At(Vec<u64>),
    /// Names that may have been meant, the likeliest first.
    Missing { nearest: Vec<String> },
}

/// The source lines of one frame, outermost function first.
type FrameLines = Box<[Line]>;

fn require(condition: bool) -> Result<(), Failure> {
    condition.then_some(()).ok_or(Failure::Malformed)
}

pub fn description(reply: Reply) -> Result<Description, Failure> {
    let Reply::Described(description) = reply else {
        return Err(Failure::Malformed);
    };
    require(description.build_id.len() <= MAX_BUILD_ID)?;
    if let Some(name) = &description.debug_link {
        require(name.len() <= MAX_TEXT)?;
    }
    if let Some(link) = &description.shared_link {
        require(link.path.len() <= MAX_TEXT && link.build_id.len() <= MAX_BUILD_ID)?;
    }
    Ok(description)
}

/// From one to `asked` offsets, and the split units that they lack.
pub fn split(reply: Reply, asked: usize) -> Result<(usize, Vec<SplitLink>), Failure> {
    let Reply::Split { count, lacking } = reply else {
        return Err(Failure::Malformed);
    };
    let links = Vec::from_iter(lacking.into_iter().flatten());
    require((asked.min(1)..=asked).contains(&(count as usize)))?;
    require((links.iter()).all(|link| link.folder.len().max(link.name.len()) <= MAX_TEXT))?;
    Ok((count as usize, links))
}

/// Distinct places within a file of `length` bytes, or a few names that are fit to print.
pub fn found(reply: Reply, length: u64) -> Result<Found, Failure> {
    match reply {
        Reply::Places(places) => {
            require((1..=MAX_PLACES).contains(&places.len()))?;
            require(places.is_sorted_by(|a, b| a < b) && places[places.len() - 1] < length)?;
            Ok(Found::At(places))
        }
        Reply::Nearest(text) => {
            require(text.lines().count() <= MAX_NEAREST)?;
            require(text.lines().all(|name| name.len() <= MAX_TEXT))?;
            let printable = |name: &str| name.replace(char::is_control, "\u{fffd}");
            let nearest = text.lines().map(printable).collect();
            Ok(Found::Missing { nearest })
        }
        _ => Err(Failure::Malformed),
    }
}

/// Places of known kinds within a file of `length` bytes.
pub fn allocators(reply: Reply, length: u64) -> Result<Vec<(u64, Call)>, Failure> {
    let Reply::Allocators(places) = reply else {
        return Err(Failure::Malformed);
    };
    let places = Vec::from_iter(
        places
            .into_iter()
            .map(|(offset, call)| (offset, Call(call))),
    );
    require(places.len() <= MAX_ALLOCATOR_PLACES)?;
    require(
        places
            .iter()
            .all(|&(offset, call)| offset < length && call < Call::RETURN),
    )?;
    Ok(places)
}

/// A layout of a known kind. Whatever it says, only the memory of its own program is read.
pub fn layout(reply: Reply) -> Result<Option<Layout>, Failure> {
    const MAX_FIELD_OFFSET: u32 = 1 << 16;
    let Reply::Layout(words) = reply else {
        return Err(Failure::Malformed);
    };
    let layout = words.map(bytemuck::cast::<_, Layout>);
    require(layout.is_none_or(|it| (CUSTOM..=GO_SLICE).contains(&it.kind) && it.owner == 0))?;
    // The child repeats what the file says, so these are the file's fault.
    Ok(layout.filter(|it| {
        it.thread_offset.unsigned_abs() < MAX_THREAD_OFFSET
            && it.g_m.max(it.g_labels).max(it.m_curg) < MAX_FIELD_OFFSET
    }))
}

pub fn runtime(reply: Reply) -> Result<Recognised, Failure> {
    match reply {
        Reply::Runtime(Some((_, Ok(words)))) if words.len() > MAX_RUNTIME_WORDS => {
            Err(Failure::Malformed)
        }
        Reply::Runtime(Some((_, Err(why)))) if why.len() > MAX_TEXT => Err(Failure::Malformed),
        Reply::Runtime(recognised) => Ok(recognised),
        _ => Err(Failure::Malformed),
    }
}

/// From one to `asked` pages, each starting at offset 0 and strictly ascending.
pub fn pages(reply: Reply, asked: usize) -> Result<Vec<Vec<Row>>, Failure> {
    let Reply::Rows(words) = reply else {
        return Err(Failure::Malformed);
    };
    let mut pages = Vec::new();
    for page in words.chunk_by(|&a, &b| Row(a).offset() < Row(b).offset()) {
        require(Row(page[0]).offset() == 0 && pages.len() < asked)?;
        pages.push(page.iter().copied().map(Row).collect());
    }
    require(!pages.is_empty())?;
    Ok(pages)
}

pub fn content(reply: Reply) -> Result<Option<Content>, Failure> {
    match reply {
        Reply::Content(content) => Ok(content),
        _ => Err(Failure::Malformed),
    }
}

pub fn blocks(reply: Reply) -> Result<Blocks, Failure> {
    match reply {
        Reply::Blocks(blocks) => Ok(blocks),
        _ => Err(Failure::Malformed),
    }
}

/// A [`Block`] that has been checked.
pub struct CheckedBlock {
    first: u32,
    /// The last offset of each, and its lines. There is at least one.
    runs: Vec<(u32, Box<[Line]>)>,
}

impl CheckedBlock {
    pub fn at(&self, offset: u32) -> Option<&[Line]> {
        let run = self.runs.partition_point(|&(last, _)| last < offset);
        Some(&self.runs.get(run).filter(|_| offset >= self.first)?.1)
    }
}

/// The lines of the first few of the ascending offsets, and the blocks that they came from.
pub fn lines(
    mut blocks: &[u8],
    offsets: &[u32],
    base_name: &str,
) -> Result<(Vec<FrameLines>, Vec<Entry>), Failure> {
    let (mut lines, mut entries) = (Vec::new(), Vec::new());
    while entries.is_empty() || !blocks.is_empty() {
        let ((runs, rest), before) = (block(blocks, base_name)?, lines.len());
        lines.extend((offsets[before..].iter()).map_while(|&at| runs.at(at).map(Box::from)));
        require(lines.len() > before)?;
        entries.push(Entry {
            first: runs.first,
            last: runs.runs[runs.runs.len() - 1].0,
            bytes: blocks[..blocks.len() - rest.len()].to_vec(),
        });
        blocks = rest;
    }
    Ok((lines, entries))
}

/// The first block, and the bytes after it. A function without a name is called `+0xOFFSET` there,
/// since one content may have many file names.
pub fn block<'a>(bytes: &'a [u8], base_name: &str) -> Result<(CheckedBlock, &'a [u8]), Failure> {
    let (block, rest) = postcard::take_from_bytes::<Block>(bytes).or(Err(Failure::Malformed))?;
    require(!block.runs.is_empty() && block.end() <= 1 << u32::BITS)?;
    require(block.lengths.len() <= 2 * block.lines.len())?;

    let (mut strings, mut unnamed) = (Vec::<Arc<str>>::new(), 0);
    let mut text = block.text.as_str();
    for length in block.lengths.into_iter().map(usize::from) {
        require(length <= MAX_TEXT)?;
        let (string, rest) = text.split_at_checked(length).ok_or(Failure::Malformed)?;
        text = rest;
        strings.push(if string.starts_with("+0x") {
            unnamed += 1;
            require(unnamed <= 2 * MAX_LINES && length <= "+0xffffffff".len())?;
            format!("{base_name}{string}").into()
        } else {
            string.into()
        });
    }

    let string = |number: u32| strings.get(number as usize).ok_or(Failure::Malformed);
    let mut lines = block.lines.into_iter();
    let mut next_line = || {
        let [function, file, line, start_line] = lines.next().ok_or(Failure::Malformed)?;
        let (function, file) = (string(function)?.clone(), string(file)?.clone());
        require(!function.is_empty())?;
        Ok(Line {
            function,
            file,
            line,
            start_line,
        })
    };
    let (first, mut end) = (block.first, u64::from(block.first));
    let run = |(length, depth): (u16, u8)| {
        require(length > 0 && (1..=MAX_LINES).contains(&depth.into()))?;
        end += u64::from(length);
        let lines = (0..depth).map(|_| next_line()).collect::<Result<_, _>>()?;
        Ok(((end - 1) as u32, lines))
    };
    let runs = block.runs.into_iter().map(run).collect::<Result<_, _>>()?;
    Ok((CheckedBlock { first, runs }, rest))
}
