//! When the rings may wake the loop. Waking costs more than reading a hundred records, and at a low
//! frequency most short processes never meet a tick.
//!
//! So side-band records may gather for about two ticks, and with them the copied stacks of brief processes. They are
//! read promptly for a while after they have brought a new file or a process with a runtime, and after
//! the launch of any program that may bring one. Times are nanoseconds by the clock of samples.

/// The shortest time between two readings of a ring that keeps getting records.
const PAUSE: u64 = 4_000_000;
/// New files cut that short, as their processes may be short-lived.
const PAUSE_AFTER_NEW_FILES: u64 = PAUSE / 4;
const LONGEST_PAUSE: u64 = 100_000_000;
/// A side-band ring must hold what comes in one pause. A CPU that does nothing but start processes
/// writes a byte in about three times this.
const TIME_OF_BYTE: u64 = 200;
/// For how long side-band records are read promptly.
const PROMPT_TIME: u64 = 250_000_000;
/// The same after records have come so fast that a long pause would have filled this part of a ring.
const STORM_TIME: u64 = 10_000_000_000;
const STORM_FILL: f64 = 0.25;
const MAX_QUIET_PROGRAMS: usize = 4096;

/// What one reading of the rings has found.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    /// Or launches, which come through the same ring.
    pub has_samples: bool,
    pub has_side_band: bool,
    pub has_new_files: bool,
    /// The part of the fullest side-band ring that was in use.
    pub fill: f64,
}

#[derive(Default)]
pub struct Pacing {
    /// For side-band records that need no prompt attention.
    long_pause: u64,
    last_samples: u64,
    /// How much of a side-band ring has been written since a time, which is at most a long pause ago.
    filled: (f64, u64),
    /// Until then neither kind of ring is read.
    paused_until: u64,
    /// Until then the side-band rings wake nobody.
    side_band_paused_until: u64,
    prompt_until: u64,
    /// The programs whose launches the kernel no longer announces.
    quiet_programs: Vec<u64>,
    /// The last count that [`Self::follow`] was given.
    news: u64,
    /// Until then a launch may be the cause of that news, since its records come before its announcement.
    suspect_until: u64,
}

impl Pacing {
    /// Whether there is anything to gain by having launches announced, at this period of the timers.
    pub fn is_lazy_at(period: u64) -> bool {
        period > PAUSE
    }

    /// Lets side-band records gather. Call it only if launches are announced.
    pub fn lazy(period: u64, side_band_bytes: usize) -> Self {
        let longest = LONGEST_PAUSE.min(side_band_bytes as u64 * TIME_OF_BYTE);
        Self {
            long_pause: longest.min(2 * period),
            ..Self::default()
        }
    }

    pub fn may_read(&self, now: u64) -> bool {
        now >= self.paused_until
    }

    /// When the ring of samples, and when the side-band rings, may wake the loop again.
    pub fn pauses(&self) -> [u64; 2] {
        [self.paused_until, self.side_band_paused_until]
    }

    pub fn has_read(&mut self, reading: Reading, now: u64) {
        let pause = match reading.has_new_files {
            true => PAUSE_AFTER_NEW_FILES,
            false => PAUSE,
        };
        // To pause after a lone sample would cost one more waking, at the pause's end.
        if reading.has_samples && now < std::mem::replace(&mut self.last_samples, now) + PAUSE {
            self.paused_until = now + pause;
        }
        if now >= self.filled.1 + self.long_pause {
            self.filled = (0.0, now);
        }
        self.filled.0 += reading.fill;
        if self.filled.0 > STORM_FILL {
            self.prompt_until = now + STORM_TIME;
        }
        if reading.has_side_band {
            let is_prompt = reading.has_new_files || now < self.prompt_until;
            let pause = pause.max(if is_prompt { 0 } else { self.long_pause });
            self.side_band_paused_until = now + pause;
        }
        self.side_band_paused_until = self.side_band_paused_until.max(self.paused_until);
    }

    /// The kernel has announced a launch, and will not do so again for this program.
    pub fn launched(&mut self, program: u64, now: u64) {
        self.quiet_programs.push(program);
        self.be_prompt(now);
    }

    /// `news` counts the files that were opened, the sightings of runtimes and the records that were lost.
    /// Returns the programs whose launches are to be announced again, since any of them may be the cause.
    pub fn follow(&mut self, news: u64, now: u64) -> Vec<u64> {
        let has_news = std::mem::replace(&mut self.news, news) != news;
        if has_news || self.quiet_programs.len() >= MAX_QUIET_PROGRAMS {
            self.be_prompt(now);
            self.suspect_until = now + PROMPT_TIME;
        }
        match now < self.suspect_until {
            true => std::mem::take(&mut self.quiet_programs),
            false => Vec::new(),
        }
    }

    fn be_prompt(&mut self, now: u64) {
        self.prompt_until = self.prompt_until.max(now + PROMPT_TIME);
        self.side_band_paused_until = self.side_band_paused_until.min(now + PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn side_band_pause(pacing: &mut Pacing, now: u64) -> u64 {
        let reading = Reading {
            has_side_band: true,
            ..Reading::default()
        };
        pacing.has_read(reading, now);
        pacing.pauses()[1] - now
    }

    #[test]
    fn records_gather_for_two_ticks_if_their_ring_has_room() {
        let pause = |period, bytes| side_band_pause(&mut Pacing::lazy(period, bytes), SECOND);
        assert_eq!(pause(SECOND / 100, 512 << 10), SECOND / 50);
        assert_eq!(pause(SECOND, 512 << 10), LONGEST_PAUSE);
        assert_eq!(pause(SECOND, 100_000), SECOND / 50);
        assert_eq!(side_band_pause(&mut Pacing::default(), SECOND), PAUSE);
    }

    #[test]
    fn a_program_stays_quiet_only_until_there_is_news() {
        let mut pacing = Pacing::lazy(SECOND, 512 << 10);
        assert_eq!(side_band_pause(&mut pacing, SECOND), LONGEST_PAUSE);
        pacing.launched(7, SECOND);
        assert_eq!(pacing.pauses()[1], SECOND + PAUSE);
        assert_eq!(side_band_pause(&mut pacing, SECOND + PAUSE), PAUSE);
        assert!(pacing.follow(0, 2 * SECOND).is_empty());
        assert_eq!(side_band_pause(&mut pacing, 2 * SECOND), LONGEST_PAUSE);

        assert_eq!(pacing.follow(1, 3 * SECOND), [7]);
        assert_eq!(side_band_pause(&mut pacing, 3 * SECOND), PAUSE);
        pacing.launched(8, 3 * SECOND + PAUSE);
        assert_eq!(pacing.follow(1, 3 * SECOND + PAUSE), [8]);
    }

    #[test]
    fn a_storm_of_records_is_read_promptly() {
        let pause_after = |fill| {
            let (mut pacing, mut reading) = (Pacing::lazy(SECOND, 512 << 10), Reading::default());
            reading.fill = fill;
            pacing.has_read(reading, SECOND);
            pacing.has_read(reading, SECOND + LONGEST_PAUSE / 10);
            side_band_pause(&mut pacing, 2 * SECOND)
        };
        assert_eq!([0.1, 0.15].map(pause_after), [LONGEST_PAUSE, PAUSE]);
    }

    #[test]
    fn only_a_run_of_samples_pauses_their_ring() {
        let (mut pacing, mut reading) = (Pacing::default(), Reading::default());
        reading.has_samples = true;
        pacing.has_read(reading, SECOND);
        assert!(pacing.may_read(SECOND));
        pacing.has_read(reading, SECOND + 1);
        assert!(!pacing.may_read(SECOND + PAUSE));
    }
}
