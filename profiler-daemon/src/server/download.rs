//! Sends a profile as a file, a piece at a time, no faster than its caller reads.
//!
//! The file is never whole in memory. A download that is cut short ends in an error, so no caller
//! takes a part for the whole.

use std::io::{self, BufWriter, Write};

use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use super::answer::{self, Selected, Summary};
use super::caller::Caller;
use super::limits;
use super::refusal::Refusal;
use super::stream::{Feed, Items, channel};
use crate::export::{Format, Sides};
use crate::history::Detail;
use crate::query::{BadQuery, Measure, Query};

const PIECE_BYTES: usize = 64 << 10;

/// What goes into a file.
pub struct Contents {
    pub query: Query,
    pub base: Option<(Query, Measure)>,
}

/// `contents` runs in a query's slot, since compiling patterns takes time.
pub async fn start(
    caller: &Caller,
    format: Format,
    contents: impl FnOnce() -> Result<Contents, BadQuery> + Send + 'static,
) -> Result<(Summary, Items<Vec<u8>>), Refusal> {
    let detail = match format {
        Format::Pprof | Format::Html | Format::Jsonl => Detail::FULL,
        Format::Folded | Format::Svg => answer::functions_and(&["comm"]),
    };
    start_with(caller, detail, contents, move |own, base, out| {
        let sides = Sides {
            profile: &own.profile,
            base: base.map(|(base, scale)| (&base.profile, *scale)),
            notes: &own.summary.notes,
        };
        format.write_sides(sides, out)
    })
    .await
}

/// As [`start`], for what is not a format. `write` gets the selection, and any base with its scale.
pub async fn start_with(
    caller: &Caller,
    detail: Detail,
    contents: impl FnOnce() -> Result<Contents, BadQuery> + Send + 'static,
    write: impl FnOnce(&Selected, Option<&(Selected, f64)>, &mut dyn Write) -> io::Result<()>
    + Send
    + 'static,
) -> Result<(Summary, Items<Vec<u8>>), Refusal> {
    let slot = caller.limits().downloads.take().await?;
    let selected = caller.query(move |source| {
        let Contents { query, base } = contents()?;
        let Some((base, measure)) = base else {
            return Ok((answer::select(source, &query, detail)?, None));
        };
        let [mut own, base] = answer::select_pair(source, [&query, &base], detail)?;
        if base.profile.samples.is_empty() {
            let notes = base
                .summary
                .notes
                .iter()
                .map(|note| format!("In the base: {note}"));
            own.summary.notes.extend(notes);
        }
        let scale = measure.scale(&own.profile, &base.profile);
        Ok((own, Some((base, scale))))
    });
    let (own, base) = selected.await?;
    let summary = own.summary.clone();
    let ((sender, pieces), caller) = (channel(), caller.clone());
    tokio::task::spawn_blocking(move || {
        let _slot = slot;
        let deadline = Instant::now() + limits::DOWNLOAD_TIME;
        let mut out = Pieces::new(&caller, sender.feed(), deadline, |piece| piece);
        let written = write(&own, base.as_ref(), &mut out);
        sender.finish(Pieces::finish(out, written));
    });
    Ok((summary, pieces))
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
