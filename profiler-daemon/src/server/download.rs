//! Sends a profile as a file, a piece at a time, no faster than its caller reads.
//!
//! The file is never whole in memory. A download that is cut short ends in an error, so no caller
//! takes a part for the whole.

use std::io::{self, BufWriter, Write};

use jiff::ZonedDateTime;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use super::caller::Caller;
use super::file_samples::{FileSamples, detail_of};
use super::limits;
use super::refusal::Refusal;
use super::stream::{Feed, Items, channel};
use super::view::Profiles;
use super::waits;
use crate::export::Format;
use crate::query::{BadQuery, Base, Detail, Measure, Query, Selection};

const PIECE_BYTES: usize = 64 << 10;

/// What goes into a file.
pub struct Contents {
    pub query: Query,
    pub base: Option<(Query, Measure)>,
}

/// What its writer must be given.
pub struct ReadOptions {
    pub detail: Detail,
    /// The numbers of waits, which only the page shows.
    pub waits: bool,
}

impl Contents {
    pub fn resolve(
        selection: &Selection,
        base: Option<(Base, Measure)>,
        now: &ZonedDateTime,
    ) -> Result<Self, BadQuery> {
        let query = selection.resolve(now)?;
        let base = match base {
            Some((base, measure)) => Some((base.resolve(selection, now)?, measure)),
            None => None,
        };
        Ok(Self { query, base })
    }

    fn find(
        &self,
        profiles: &Profiles,
        ReadOptions { detail, waits }: ReadOptions,
    ) -> anyhow::Result<FileSamples> {
        let own = (profiles, &self.query);
        match &self.base {
            None if waits && self.query.event.counts_waits() => {
                let mut found = FileSamples::single(own, None, detail.clone())?;
                found.waits = waits::beside(&found.own.summary, own, detail)?;
                Ok(found)
            }
            None => FileSamples::single(own, None, detail),
            Some((base, measure)) => {
                FileSamples::compared([own, (profiles, base)], [None, None], *measure, detail)
            }
        }
    }
}

/// Returns the pieces, and what `describe` makes of the very samples that the file has.
/// It may compare them `by` a label. `contents` runs in a query's slot, since compiling patterns takes time.
pub async fn start<T: Send + 'static>(
    caller: &Caller,
    (format, by): (Format, Option<&str>),
    contents: impl FnOnce() -> Result<Contents, BadQuery> + Send + 'static,
    describe: impl FnOnce(&FileSamples) -> T + Send + 'static,
) -> Result<(T, Items<Vec<u8>>), Refusal> {
    let (detail, memory) = (detail_of(Some(format), by), caller.daemon.identity.memory);
    let waits = format == Format::Html;
    let write = move |found: &FileSamples, out: &mut dyn Write| found.write(format, memory, out);
    start_with(
        caller,
        ReadOptions { detail, waits },
        contents,
        describe,
        write,
    )
    .await
}

/// As [`start`], for what is not a format.
pub async fn start_with<T: Send + 'static>(
    caller: &Caller,
    needs: ReadOptions,
    contents: impl FnOnce() -> Result<Contents, BadQuery> + Send + 'static,
    describe: impl FnOnce(&FileSamples) -> T + Send + 'static,
    write: impl FnOnce(&FileSamples, &mut dyn Write) -> io::Result<()> + Send + 'static,
) -> Result<(T, Items<Vec<u8>>), Refusal> {
    let slot = caller.limits().downloads.take().await?;
    let found = caller.query(move |profiles| {
        let found = contents()?.find(profiles, needs)?;
        Ok((describe(&found), found))
    });
    let (description, found) = found.await?;
    let ((sender, pieces), caller) = (channel(), caller.clone());
    tokio::task::spawn_blocking(move || {
        let _slot = slot;
        let deadline = Instant::now() + limits::DOWNLOAD_TIME;
        let mut out = Pieces::new(&caller, sender.feed(), deadline, |piece| piece);
        let written = write(&found, &mut out);
        sender.finish(Pieces::finish(out, written));
    });
    Ok((description, pieces))
}

/// Sends what is written to it, from a thread that may block.
pub struct Pieces<T> {
    caller: Caller,
    feed: Feed<T>,
    wrap: Box<dyn Fn(Vec<u8>) -> T + Send>,
    runtime: Handle,
    deadline: Instant,
    /// Encoders try to write again as they are dropped, and must not wait a second time.
    refusal: Option<Refusal>,
}

impl<T> Pieces<T> {
    pub fn new(
        caller: &Caller,
        feed: Feed<T>,
        deadline: Instant,
        wrap: impl Fn(Vec<u8>) -> T + Send + 'static,
    ) -> BufWriter<Self> {
        let pieces = Self {
            caller: caller.clone(),
            feed,
            wrap: Box::new(wrap),
            runtime: Handle::current(),
            deadline,
            refusal: None,
        };
        BufWriter::with_capacity(PIECE_BYTES, pieces)
    }

    /// Sends the last piece, and says why the file is not whole, if it is not.
    pub fn finish(mut out: BufWriter<Self>, written: io::Result<()>) -> Result<(), Refusal> {
        let written = written.and_then(|()| out.flush());
        let refusal = out.into_parts().0.refusal;
        written.map_err(|error| refusal.unwrap_or(Refusal::Failed(error.into())))
    }

    fn send(&self, piece: &[u8]) -> Result<(), Refusal> {
        self.caller.confirm()?;
        let sent =
            async { timeout_at(self.deadline, self.feed.send((self.wrap)(piece.to_vec()))).await };
        self.runtime.block_on(sent).unwrap_or(Err(Refusal::Stalled))
    }
}

impl<T> Write for Pieces<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        if self.refusal.is_none() {
            self.refusal = self.send(piece).err();
        }
        match self.refusal {
            Some(_) => Err(io::ErrorKind::TimedOut.into()),
            None => Ok(piece.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
