//! Stores windows. It alone changes files.
//!
//! A queued window becomes visible when its commit has returned, or has failed: then it is read from
//! memory, and tried again with each new window.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::age;
use super::catalog::Partition;
use super::database::{Database, VERSION, is_damage};
use super::extent::{WindowExtent, uptime};
use super::folder::Name;
use super::format::Encoder;
use super::retention::HistoryLimits;
use super::state::SharedState;
use super::upkeep::{OpenPartition, Upkeep};
use crate::budget::MemoryLimit;
use crate::profile::Profile;

/// The stretch of the clock that one segment covers, in nanoseconds. A query reads up to this much
/// window by window at each end of its range, and each segment repeats the names that it uses.
const SEGMENT_SPAN: i64 = 240 * 1_000_000_000;
const LOG_ROOM: u64 = 128 << 10;
const SAVE_AGES_EVERY: Duration = Duration::from_hours(1);

pub struct HistoryWriter {
    shared: Arc<SharedState>,
    limits: HistoryLimits,
    open: Option<OpenPartition>,
    upkeep: Upkeep,
    /// The time by which the latest window was given its partition and its segment.
    latest_start: i64,
    /// Whether a window must outlive a power cut, because whoever sent it will not do so again.
    is_durable: bool,
    /// When [`Self::tidy`] last saved the ages.
    ages_saved: Option<Instant>,
}

impl HistoryWriter {
    pub fn new(shared: Arc<SharedState>, limits: HistoryLimits) -> Self {
        Self {
            upkeep: Upkeep::new(shared.clone(), limits),
            shared,
            limits,
            open: None,
            latest_start: 0,
            is_durable: false,
            ages_saved: None,
        }
    }

    /// For a caller of [`Self::store_now`] and [`Self::tidy`], in place of [`Self::run`].
    pub fn durable(shared: Arc<SharedState>, limits: HistoryLimits) -> Self {
        let mut writer = Self::new(shared, limits);
        // There is one for each node, so its dictionaries get a quarter of the usual room.
        writer.limits.memory = MemoryLimit::QUARTER;
        (writer.is_durable, writer.upkeep.has_seen_window) = (true, true);
        writer
    }

    pub fn store_now(&mut self, window: &Profile) -> Result<()> {
        let (number, extent) = self.store(window)?;
        let is_entered = self.publish(None, number, extent);
        ensure!(is_entered, "its file has been found damaged");
        if extent.first == 1 {
            for changed in self.shared.folder.root().ancestors().take(2) {
                File::open(changed)?.sync_all()?;
            }
        }
        Ok(())
    }

    pub fn tidy(&mut self, max_disk: u64) {
        (self.limits.max_disk, self.upkeep.limits.max_disk) = (max_disk, max_disk);
        self.shared.lock().has_work = false;
        self.upkeep.run(&mut self.open);
        // A node that has left stores no more windows, and must go on ageing across restarts.
        if self
            .ages_saved
            .is_none_or(|at| at.elapsed() >= SAVE_AGES_EVERY)
        {
            self.save_ages();
            self.ages_saved = Some(Instant::now());
        }
    }

    pub fn run(mut self) {
        let mut closing = false;
        while !closing {
            let mut state = self.shared.wait_until(|it| it.has_work || it.closing);
            state.has_work = false;
            closing = state.closing;
            drop(state);
            self.store_queued();
            self.upkeep.run(&mut self.open);
        }
        self.end_partition();
        self.upkeep.end_logs(None);
        self.save_ages();
        let unstored = self.shared.lock().queue.windows.len();
        if unstored > 0 {
            tracing::warn!("{unstored} windows could not be stored, and are lost");
        }
    }

    fn store_queued(&mut self) {
        loop {
            let state = self.shared.lock();
            let Some(next) = state.queue.windows.front() else {
                return;
            };
            let (ticket, window) = (next.ticket, next.window.clone());
            let appended = state.queue.appended;
            drop(state);
            self.upkeep.has_seen_window = true;
            let mut stored = self.store(&window);
            if stored.as_ref().is_err_and(is_damage) {
                stored = self.store(&window);
            }
            match stored {
                Ok((number, extent)) => _ = self.publish(Some(ticket), number, extent),
                Err(error) => return self.fall_back(appended, &error),
            }
        }
    }

    /// Lets queries see a stored window, and takes it off the queue. False if it must be stored again.
    fn publish(&mut self, ticket: Option<u64>, number: u64, extent: WindowExtent) -> bool {
        let name = Name::windows(number);
        let bytes = self.shared.folder.bytes(name);
        let recovered = self.shared.update(|state| {
            let catalog = &mut state.catalog;
            if extent.first > 1 && !catalog.has(name) {
                // A query has just found the file damaged. The window goes to the next one.
                return None;
            }
            let partition = catalog.partitions.entry(number);
            let partition = partition.and_modify(|p| p.extent = p.extent.join(extent));
            let partition = partition.or_insert(Partition::new(extent));
            (partition.windows, partition.stored_at) = (Some(bytes), uptime());
            catalog.last_number = number;
            ticket.inspect(|&ticket| state.queue.stored(ticket));
            Some(state.write_error.take().is_some())
        });
        if extent.first == 1 {
            self.save_ages();
        }
        if recovered == Some(true) {
            self.upkeep.retry();
            tracing::info!("history is being stored again");
        }
        recovered.is_some()
    }

    fn save_ages(&self) {
        if let Err(error) = age::save(&self.shared) {
            tracing::debug!("cannot save the ages of history's partitions: {error}");
        }
    }

    /// `appended` is the latest ticket from before the failed try. A later window gets a try of its own.
    fn fall_back(&self, appended: u64, error: &anyhow::Error) {
        let is_news = self.shared.update(|state| {
            state.queue.visible = appended;
            state.write_error.replace(error.to_string()).is_none()
        });
        if is_news {
            let folder = self.shared.folder.root().display();
            tracing::warn!("cannot store history in {folder}, so it waits in memory: {error}");
        }
    }

    fn store(&mut self, window: &Profile) -> Result<(u64, WindowExtent)> {
        crate::failpoint::check("store a window")?;
        let first = WindowExtent::of(1, window);
        // A reading of memory starts before the windows that it follows, and stays with them.
        if !window.header.event.is_resident() || self.open.is_none() {
            self.latest_start = first.start;
        }
        let Some((number, last)) = self.partition_for(self.latest_start) else {
            self.end_partition();
            return Ok((self.begin_partition(window, first)?, first));
        };
        let extent = WindowExtent {
            first: last + 1,
            last: last + 1,
            ..first
        };
        if let Err(error) = self.append(number, window, extent) {
            // The dictionaries have entries that the file has not, so the segment ends. The file
            // stays open, because a full disk has no room to open its log again.
            if let Some(open) = &mut self.open {
                open.slot = i64::MIN;
            }
            if is_damage(&error) {
                let catalog = &mut self.shared.lock().catalog;
                catalog.reject(Name::windows(number), &error);
            }
            return Err(error);
        }
        Ok((number, extent))
    }

    /// The newest partition and its last window, if it takes a window with this start.
    fn partition_for(&self, start: i64) -> Option<(u64, i64)> {
        let state = self.shared.lock();
        let number = state.catalog.last_number;
        let partition = *state.catalog.partitions.get(&number)?;
        drop(state);
        let span = self.limits.partition_span();
        let takes_it = partition.rollup.is_none()
            && partition.windows? < self.limits.partition_bytes()
            && partition.extent.last_start.div_euclid(span) == start.div_euclid(span)
            && self.shared.folder.path(Name::windows(number)).exists()
            && (self.open.is_some() || !self.is_of_earlier_release(number));
        takes_it.then_some((number, partition.extent.last))
    }

    /// A file that cannot be read now is left for `append` to report.
    fn is_of_earlier_release(&self, partition: u64) -> bool {
        let file = Database::read(&self.shared.folder.path(Name::windows(partition)));
        (file.and_then(|file| file.version())).is_ok_and(|version| version < VERSION)
    }

    /// A partition is made with its first window, so none is ever empty.
    fn begin_partition(&mut self, window: &Profile, extent: WindowExtent) -> Result<u64> {
        // Starting from the clock keeps numbers growing even if the folder is emptied.
        let second = window.header.start.as_second().max(0) as u64;
        let number = second.max(self.shared.lock().catalog.last_number + 1);
        let mut encoder = Encoder::default();
        let block = encoder.encode(window)?;
        self.shared.folder.create()?;
        let path = self.shared.folder.path(Name::windows(number));
        Database::create(&path, |file| {
            file.add_window(1, &extent, &window.header, &block)
        })?;
        // If the file cannot be opened now, the next window finds out why.
        let slot = self.latest_start.div_euclid(SEGMENT_SPAN);
        self.open = self.open(number).ok().map(|open| OpenPartition {
            slot,
            encoder,
            ..open
        });
        Ok(number)
    }

    fn append(&mut self, number: u64, window: &Profile, extent: WindowExtent) -> Result<()> {
        let open = match self.open.take() {
            Some(open) => open,
            None => self.open(number)?,
        };
        let open = self.open.insert(open);
        let slot = self.latest_start.div_euclid(SEGMENT_SPAN);
        if slot != open.slot || open.encoder.is_full(self.limits.memory) {
            (open.segment, open.slot, open.encoder) = (extent.first, slot, Encoder::default());
        }
        let block = open.encoder.encode(window)?;
        open.file
            .add_window(open.segment, &extent, &window.header, &block)
    }

    fn open(&self, partition: u64) -> Result<OpenPartition> {
        // A file in WAL mode cannot even be read unless there is room to make its log.
        let is_full = free_bytes(self.shared.folder.root()).is_some_and(|free| free < LOG_ROOM);
        ensure!(!is_full, "the disk is full");
        let file = Database::write(&self.shared.folder.path(Name::windows(partition)))?;
        file.start_log(self.limits.log_bytes())?;
        if self.is_durable {
            file.sync_commits()?;
        }
        Ok(OpenPartition {
            partition,
            file,
            segment: 1,
            slot: i64::MIN,
            encoder: Encoder::default(),
        })
    }

    pub fn end_partition(&mut self) {
        if let Some(open) = self.open.take() {
            self.upkeep.logged.insert(open.partition);
        }
    }
}

/// `None` if the file system does not say.
fn free_bytes(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    let blocks = match rustix::process::geteuid().is_root() {
        true => disk.f_bfree,
        false => disk.f_bavail,
    };
    (disk.f_blocks > 0).then_some(blocks.saturating_mul(disk.f_frsize))
}

/// Even after a panic, nobody waits for the writer, and windows can be queried from memory.
impl Drop for HistoryWriter {
    fn drop(&mut self) {
        self.shared.update(|state| {
            state.writer_ended = true;
            state.queue.visible = state.queue.appended;
        });
    }
}
