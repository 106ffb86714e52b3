//! What the reader knows of one slot's process: which file names its code, or why none does.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use super::allowance::ReadingAllowance;
use super::code::CodeMap;
use super::flaw::Flaw;
use super::growth::Growth;
use super::listing::Listing;
use super::name;
use super::search::{AddressSearch, WantedAddress};
use super::writer::{SLACK, Writer, wall_time};
use crate::kernel::now;
use crate::kernel::side_band::Map;
use crate::process::procfs;
use crate::profile::{Frame, printable};

/// So little is read even past the allowance, so that a huge file does not cost others their names.
const ALWAYS_READ_BYTES: u64 = 16 << 10;
/// A process as young as this may be about to make its file.
const YOUNG_AGE: Duration = Duration::from_secs(1);

pub struct JitQuestion {
    pub wanted: Vec<WantedAddress>,
    pub dump: Option<Map>,
    pub exited: Option<u64>,
    pub replaced: Option<u64>,
    pub waits_for_names: bool,
}

#[derive(Default)]
pub struct JitAnswer {
    pub frames: Vec<(WantedAddress, Arc<Frame>)>,
    /// False if more names may follow.
    pub is_last: bool,
    pub has_file: bool,
    /// Whether the process has a file, or may have soon.
    pub is_hopeful: bool,
    /// Whether its names are complete only once it has ended.
    pub writes_late: bool,
    pub trouble: Option<String>,
}

pub struct JitProcess {
    pid: u32,
    /// Absent if it was gone before it could be looked at.
    writer: Option<Writer>,
    listing: Option<Listing>,
    flaw: Option<Flaw>,
}

impl JitProcess {
    pub fn new(pid: u32, since: u64, time: u64) -> Self {
        let writer = Writer::of(pid).filter(|it| it.started <= wall_time(time) + SLACK);
        let mut process = Self {
            pid,
            writer,
            listing: None,
            flaw: None,
        };
        if let Some(writer) = process.writer.as_mut().filter(|_| since > 0) {
            writer.started = writer.started.max(wall_time(since));
        }
        process.open();
        if let Some(listing) = &mut process.listing {
            // What it has by now is older than the samples.
            listing.growth = Growth::default();
            listing.note_growth();
        }
        process
    }

    /// Follows the growth of its map, or looks for the map of a young process. Returns whether there
    /// is any reason to do so again.
    pub fn watch(&mut self) -> bool {
        if self.listing.is_none() && self.is_young() {
            self.open();
        }
        match &mut self.listing {
            Some(dump) if dump.is_dump() => false,
            Some(map) => {
                map.note_growth();
                true
            }
            None => self.is_young(),
        }
    }

    fn is_young(&self) -> bool {
        (self.writer.as_ref()).is_some_and(|writer| SystemTime::now() < writer.started + YOUNG_AGE)
    }

    pub fn code(&mut self) -> Option<&mut CodeMap> {
        Some(&mut self.listing.as_mut()?.code)
    }

    pub fn meet_dump(&mut self, map: Map) {
        if let Some(writer) = &mut self.writer {
            writer.dump = Some(map);
        }
        if self.listing.is_none() {
            self.open();
        }
    }

    /// A map comes first, as runtimes keep it more up to date. A file that was deleted stays in use.
    fn open(&mut self) {
        self.flaw = None;
        let Some(writer) = &mut self.writer else {
            return;
        };
        if self.listing.as_ref().is_some_and(Listing::is_dump) {
            return;
        }
        writer.retry_folder();
        let mut found = writer.open_map();
        if matches!(found, Err(Flaw::Owner { .. })) {
            writer.follow_user();
            found = writer.open_map();
        }
        match found {
            Ok(new) if (self.listing.as_ref()).is_some_and(|it| it.identity == new.identity) => {}
            Err(_) if self.listing.is_some() => {}
            Ok(mut new) => {
                // Any of its lines may be later than the samples so far.
                new.growth.note(0, now()..now());
                new.note_growth();
                if let Some(old) = self.listing.take() {
                    new.code = old.code;
                    new.code.supersede();
                }
                self.listing = Some(new);
            }
            Err(_) if writer.dump.is_some() => match writer.open_dump() {
                Ok(dump) => self.listing = Some(dump),
                Err(flaw) => self.flaw = Some(flaw),
            },
            Err(flaw) => self.flaw = Some(flaw),
        }
    }

    pub fn look(&mut self, question: &JitQuestion) {
        self.open();
        let Some(listing) = &mut self.listing else {
            return;
        };
        self.flaw = listing.look().err();
        // An exit may be that of its first thread only.
        let exited = question.exited.filter(|_| !procfs::is_running(self.pid));
        let ended = exited.or(question.replaced).map(wall_time);
        if ended.is_some_and(|ended| listing.modified > Some(ended + 5 * SLACK)) {
            self.flaw = Some(Flaw::TakenOver);
        }
    }

    /// Reads one slice. `None` if there is more to read before any answer.
    pub fn advance(
        &mut self,
        search: &mut AddressSearch,
        waits_for_names: bool,
        allowance: &mut ReadingAllowance,
    ) -> Option<JitAnswer> {
        let user = self.writer.as_ref().map_or(0, |writer| writer.uid);
        let spent = allowance.spent(user, waits_for_names);
        if spent > 1.0
            && self
                .listing
                .as_ref()
                .is_some_and(|it| it.unread() > ALWAYS_READ_BYTES)
        {
            self.flaw = Some(Flaw::TooLarge);
        }
        let mut is_last = true;
        // A mere look reads nothing: only what is hot by then is sure to be kept of a huge file.
        let is_worth_it = self.flaw.is_none() && !search.is_empty();
        if let Some(listing) = self.listing.as_mut().filter(|_| is_worth_it) {
            let before = cpu_time();
            let has_more = listing.read_slice(search);
            if spent <= 1.0 {
                allowance.charge(user, cpu_time().saturating_sub(before));
            }
            match has_more {
                Ok(true) => return None,
                Err(flaw) => self.flaw = Some(flaw),
                Ok(false) => {
                    let missed = search.finish(&listing.code);
                    // Half of the time is kept for what the file gains.
                    if listing.code.lacks_hot && !missed.is_empty() && spent < 0.5 {
                        listing.rewind();
                        search.retry(missed);
                        is_last = false;
                    }
                }
            }
        }
        Some(self.answer(std::mem::take(&mut search.named), is_last))
    }

    pub fn answer(&self, named: Vec<(WantedAddress, Arc<[u8]>)>, is_last: bool) -> JitAnswer {
        let Some(writer) = &self.writer else {
            return JitAnswer {
                is_last,
                ..JitAnswer::default()
            };
        };
        let mut made = std::collections::HashMap::<Arc<[u8]>, Arc<Frame>>::new();
        let frames = named.into_iter().map(|(wanted, name)| {
            let frame = (made.entry(name)).or_insert_with_key(|name| name::frame(name).into());
            (wanted, Arc::clone(frame))
        });
        let has_dump = (self.listing.as_ref()).map_or(writer.dump.is_some(), Listing::is_dump);
        let flaw = self.flaw.as_ref();
        let trouble = flaw.filter(|flaw| !matches!(flaw, Flaw::Missing | Flaw::LeftOver));
        JitAnswer {
            frames: frames.collect(),
            is_last,
            has_file: self.listing.is_some(),
            is_hopeful: self.listing.is_some() || self.is_young(),
            writes_late: writer.is_jvm || has_dump,
            trouble: trouble.map(|flaw| {
                let path = writer.path(has_dump);
                let path = printable(&path.to_string_lossy()).into_owned();
                format!("{path} of process {} is not used: {flaw}", self.pid)
            }),
        }
    }
}

fn cpu_time() -> Duration {
    (clock_gettime(ClockId::ThreadCPUTime).try_into()).unwrap_or_default()
}
