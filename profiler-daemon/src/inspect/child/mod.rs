//! The inspector's own process: it confines itself, then answers requests until its input ends.

mod binary;
mod memory;
mod names;
mod sandbox;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lru::LruCache;

use super::elf::{Digests, SymbolTable};
use super::protocol::{self, CHILD_NAME, Reply, Request};
use crate::budget::MemoryLimit;
use crate::kernel::{keep_heap_trim, release_code, trim_heap};
pub(super) use binary::Binary;
use binary::Recognise;
pub(super) use memory::MemoryUsage;

/// What the indexes and DWARF copies of all files may take between requests.
const CACHE_BYTES: usize = 24 << 20;
/// Less growth than this is not worth the page faults that giving it back would cause.
const SLACK_BYTES: u64 = 1 << 20;

/// Serves as an inspector if this process was started as one.
pub fn child_main(recognise: Recognise) -> Option<ExitCode> {
    if std::env::args_os().next()? != CHILD_NAME {
        return None;
    }
    Some(serve(recognise).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn serve(recognise: Recognise) -> Result<()> {
    sandbox::close_inherited();
    let milliseconds = std::env::args().nth(1).context("no limit on CPU time")?;
    let cpu_time = Duration::from_millis(milliseconds.parse()?);
    let mut memory = MemoryLimit::default();
    if let Some(bytes) = std::env::args().nth(2) {
        memory = MemoryLimit::new(bytes.parse()?);
        keep_heap_trim();
    }
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut inspector = MemoryUsage::open().and_then(|usage| {
        sandbox::enter(memory)?;
        release_code();
        Ok(ChildState::new(usage, memory, recognise))
    });
    while let Ok((request, file)) = protocol::receive_request(&socket) {
        sandbox::allow_cpu_time(cpu_time);
        let answered = !matches!(request, Request::Rest);
        let reply = match &mut inspector {
            Ok(child) => child.handle(request, file),
            // It reads nothing unconfined, but stays to say why.
            Err(error) => Err(anyhow::anyhow!("cannot confine the inspector: {error:#}")),
        };
        let reply = reply.unwrap_or_else(|error| Some(Reply::Refused(format!("{error:#}"))));
        if let Some(reply) = reply.filter(|_| answered) {
            protocol::send(&socket, &reply, None)?;
        }
    }
    Ok(())
}

struct ChildState {
    /// The client bounds their number. The order decides whose caches go first.
    binaries: LruCache<u32, Binary>,
    digests: Digests,
    listing: Option<SymbolTable>,
    recognise: Recognise,
    usage: MemoryUsage,
    memory: MemoryLimit,
    /// Resident bytes after memory was last given back.
    rested_at: u64,
}

impl ChildState {
    fn new(usage: MemoryUsage, memory: MemoryLimit, recognise: Recognise) -> Self {
        Self {
            binaries: LruCache::unbounded(),
            digests: Digests::new(),
            listing: None,
            rested_at: usage.resident(),
            recognise,
            usage,
            memory,
        }
    }

    fn handle(&mut self, request: Request, file: Option<OwnedFd>) -> Result<Option<Reply>> {
        self.shrink_if_grown(matches!(request, Request::Rest));
        let file = file.map(File::from).context("out of descriptors");
        let binaries = &mut self.binaries;
        Ok(Some(match request {
            Request::Open { id } => {
                let binary = Binary::open(file?, self.memory)?;
                let description = binary.describe();
                binaries.put(id, binary);
                Reply::Described(description)
            }
            Request::Attach { id, role } => {
                let binary = unchanged(binaries, id)?;
                binary.attach(role, file?)?;
                Reply::Described(binary.describe())
            }
            Request::Identify { id } => {
                Reply::Content(unchanged(binaries, id)?.identify(&mut self.digests)?)
            }
            Request::Rules { id, pages } => Reply::Rows(parse_once(binaries, id, |it| {
                it.rules(&pages, &self.usage)
            })?),
            Request::Names {
                id,
                offsets,
                depth,
                wants_blocks,
            } => Reply::Blocks(parse_once(binaries, id, |binary| {
                binary.names(&offsets, (depth, wants_blocks), &self.usage)
            })?),
            Request::Method { id, place } => Reply::Blocks(unchanged(binaries, id)?.method(place)?),
            Request::Split { id, offsets } => unchanged(binaries, id)?.split(&offsets)?,
            Request::Find { id, function } => unchanged(binaries, id)?.find(&function)?,
            Request::Allocators { id } => unchanged(binaries, id)?.allocators()?,
            Request::Labels { id } => unchanged(binaries, id)?.labels(),
            Request::Runtime { id } => unchanged(binaries, id)?.runtime(self.recognise),
            Request::List => Reply::Listed(match (&mut self.listing, file) {
                (Some(listing), Err(_)) => listing.list(),
                (listing, file) => listing.insert(SymbolTable::open(file?)?).list(),
            }),
            Request::Close { id } => {
                binaries.pop(&id);
                trim_heap();
                self.rested_at = self.rested_at.min(self.usage.resident());
                Reply::Closed
            }
            Request::Rest => return Ok(None),
        }))
    }

    /// Gives back mapped pages, our own code and free heap, and the coldest caches beyond the budget.
    fn shrink_if_grown(&mut self, resting: bool) {
        let slack = if resting {
            SLACK_BYTES
        } else {
            memory::STEP_BYTES
        };
        let mut copies: u64 = self.binaries.iter().map(|(_, s)| s.copied_bytes()).sum();
        let most = self.memory.share(CACHE_BYTES) as u64;
        let is_over = |heap, copies| heap + copies > most;
        let (resident, heap) = self.usage.resident_and_heap();
        if resident < self.rested_at + slack && !is_over(heap, copies) {
            return;
        }
        trim_heap();
        for (age, (_, binary)) in self.binaries.iter_mut().enumerate().rev() {
            binary.release_pages();
            // The latest file is spared until we rest, since its next batch may be on the way.
            if (age > 0 || resting) && is_over(self.usage.resident_and_heap().1, copies) {
                copies -= binary.copied_bytes();
                binary.drop_caches();
                trim_heap();
            }
        }
        if resting {
            release_code();
        }
        self.rested_at = self.usage.resident();
    }
}

fn unchanged(binaries: &mut LruCache<u32, Binary>, id: u32) -> Result<&mut Binary> {
    let Some(binary) = binaries.get_mut(&id) else {
        bail!("file {id} is not open");
    };
    binary.check_unchanged()?;
    Ok(binary)
}

/// Of the open files with one content, the first answers for all, and so only it is indexed.
fn parse_once<T>(
    binaries: &mut LruCache<u32, Binary>,
    id: u32,
    answer: impl Fn(&mut Binary) -> Result<T>,
) -> Result<T> {
    if let Some(content) = unchanged(binaries, id)?.shareable_content()
        && let earlier = binaries.iter().filter(|&(&other, _)| other < id)
        && let same = earlier.filter(|(_, it)| it.shareable_content() == Some(content))
        && let Some(first) = same.map(|(&other, _)| other).min()
        && let Some(first) = binaries.get_mut(&first).filter(|it| it.holds(&content))
        && let answered = answer(first)
        && first.holds(&content)
    {
        return answered;
    }
    answer(unchanged(binaries, id)?)
}

/// In unit tests `/proc/self/exe` is the test harness, whose `main` is not ours.
#[cfg(test)]
#[allow(unsafe_code)]
#[used]
#[unsafe(link_section = ".init_array")]
static SERVE_BEFORE_THE_HARNESS: extern "C" fn() = {
    extern "C" fn serve_if_child() {
        if let Some(code) = child_main(crate::runtimes::recognise) {
            std::process::exit((code != ExitCode::SUCCESS).into());
        }
    }
    serve_if_child
};
