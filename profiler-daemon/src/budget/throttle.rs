//! Chooses the frequency at which no minute's CPU time passes the limit. Times are seconds.
//!
//! Half of a minute's time may go in a burst, as at the start. Past that, the frequency is lowered
//! to a pace that every minute in progress can keep. It rises again only as far as fits.

use std::collections::VecDeque;

const MINUTE: f64 = 60.0;
/// How far back the present pace is measured, and how long after a change it may be raised.
const PACE_TIME: f64 = 10.0;
const SETTLING_TIME: f64 = 5.0;
/// The part of the allowed pace that is aimed for.
const AIM: f64 = 0.85;
/// A smaller rise is not worth new timers.
const LEAST_RISE: f64 = 1.2;

pub struct Throttle {
    /// CPU time in a minute.
    budget: f64,
    nominal: u32,
    /// The time and the CPU time so far, from a minute ago on.
    readings: VecDeque<(f64, f64)>,
    /// The frequency at the last reading, and since when.
    current: (u32, f64),
}

impl Throttle {
    pub fn new(cores: f64, nominal: u32, now: f64, cpu: f64) -> Self {
        Self {
            budget: cores * MINUTE,
            nominal,
            readings: [(now, cpu)].into(),
            current: (nominal, now),
        }
    }

    /// The CPU time of the last minute, as a share of one CPU.
    pub fn cores(&self) -> f64 {
        let ends = self.readings.front().zip(self.readings.back());
        ends.map_or(0.0, |(first, last)| {
            (last.1 - first.1) / MINUTE.max(last.0 - first.0)
        })
    }

    /// Takes a reading, and returns the frequency that should replace the present one.
    pub fn next(&mut self, now: f64, cpu: f64, frequency: u32) -> u32 {
        let &(then, before) = self.readings.back().unwrap_or(&(now, cpu));
        let cpu = cpu.max(before);
        if frequency != self.current.0 {
            self.current = (frequency, then);
        }
        while (self.readings.get(1)).is_some_and(|&(time, _)| time <= now - MINUTE) {
            self.readings.pop_front();
        }
        let since = self.current.1.max(now - PACE_TIME).min(then);
        let first = self.readings.iter().find(|&&(time, _)| time >= since);
        let pace = first.map_or(0.0, |&(time, spent)| {
            (cpu - spent) / (now - time).max(0.001)
        });
        self.readings.push_back((now, cpu));

        let in_progress = self
            .readings
            .iter()
            .filter(|(time, _)| now - time < MINUTE - 1.0);
        let paces = in_progress
            .map(|(time, spent)| (self.budget - (cpu - spent)) / (MINUTE - (now - time)));
        let allowed = paces.fold(f64::INFINITY, f64::min).max(0.0);
        let fitting = (f64::from(frequency) * AIM * allowed / pace.max(1e-9)) as u32;
        if pace > allowed && self.cores() * MINUTE > self.budget / 2.0 {
            return fitting.max(1);
        }
        // Most of the cost at a low frequency is fixed, so far more than this may fit.
        let raised = fitting.min(self.nominal).min(4 * frequency);
        let is_worth =
            raised == self.nominal || f64::from(raised) >= LEAST_RISE * f64::from(frequency);
        let has_room = frequency == 1 && pace < AIM * allowed;
        match now - self.current.1 >= SETTLING_TIME {
            true if is_worth => raised,
            true if has_room => self.nominal.min(2),
            _ => frequency,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs for ten minutes at a nominal 10,000 Hz and a limit of 0.1 CPUs. `cores` gives the cost
    /// at a time and a frequency. Returns the worst minute's cores, and each second's frequency.
    fn simulate(cores: impl Fn(f64, f64) -> f64) -> (f64, Vec<u32>) {
        let (mut throttle, mut frequency) = (Throttle::new(0.1, 10_000, 0.0, 0.0), 10_000);
        let (mut cpu, mut frequencies) = (vec![0.0], Vec::new());
        for step in 1..=2400 {
            let now = f64::from(step) / 4.0;
            cpu.push(cpu[cpu.len() - 1] + cores(now, frequency.into()) / 4.0);
            frequency = throttle.next(now, cpu[cpu.len() - 1], frequency);
            frequencies.extend((step % 4 == 0).then_some(frequency));
        }
        let minutes = cpu
            .windows(241)
            .map(|minute| (minute[240] - minute[0]) / 60.0);
        (minutes.fold(0.0, f64::max), frequencies)
    }

    #[test]
    fn no_minute_passes_the_limit_and_the_frequency_settles_near_it() {
        let (worst, frequencies) = simulate(|_, hertz| 0.01 + hertz * 1e-4);
        assert!(worst <= 0.1, "{worst}");
        assert!(
            frequencies[180..]
                .iter()
                .all(|hertz| (600..=900).contains(hertz)),
            "{frequencies:?}"
        );
        let changes = frequencies[180..].chunk_by(|a, b| a == b).count();
        assert!(changes <= 3, "{frequencies:?}");
    }

    #[test]
    fn a_short_burst_costs_no_samples() {
        let (_, frequencies) = simulate(|now, _| if now < 2.0 { 1.0 } else { 0.005 });
        assert!(frequencies.iter().all(|&hertz| hertz == 10_000));
    }

    #[test]
    fn the_frequency_comes_back_from_its_floor_once_the_load_has_gone() {
        let (_, frequencies) = simulate(|now, hertz| {
            if now < 100.0 {
                0.5
            } else {
                0.002 + hertz * 1e-6
            }
        });
        assert_eq!((frequencies[99], frequencies[240]), (1, 10_000));
    }
}
