//! Decides how long the reader pauses between its turns. While reads are small and frequent, a pause makes them fewer.

use std::time::{Duration, Instant};

const SHORT_PAUSE: Duration = Duration::from_millis(4);
/// Only if no sink needs low latency, and a turn has had `MANY_READS`. With fewer there is little to gain.
const LONG_PAUSE: Duration = Duration::from_millis(40);
const MANY_READS: usize = 32;
/// A pause ends before the busiest pipe, at its last pace, gets this full.
const FILL: f32 = 0.25;
/// A rank that bursts during a long pause may fill its pipe and wait. After that, pauses are short for this long.
const SHORT_ONLY_AFTER_BURST: Duration = Duration::from_secs(600);

pub struct Gathering {
    /// The largest share of a pipe's capacity that one read of this turn took.
    fullest: f32,
    reads: usize,
    last_turn: Instant,
    has_paused_long: bool,
    short_only_until: Instant,
}

impl Gathering {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { fullest: 0.0, reads: 0, last_turn: now, has_paused_long: false, short_only_until: now }
    }

    /// A capacity of 0 is that of a source in which nothing may gather, such as a terminal.
    pub fn note_read(&mut self, size: usize, capacity: usize) {
        self.fullest = self.fullest.max(size as f32 / capacity as f32);
        self.reads += 1;
    }

    /// Gives the time from this turn's start to that of the next.
    pub fn end_turn(&mut self, turn_start: Instant, may_be_long: bool) -> Option<Duration> {
        let (fullest, reads) = (std::mem::take(&mut self.fullest), std::mem::take(&mut self.reads));
        let since_last_turn = turn_start - std::mem::replace(&mut self.last_turn, turn_start);
        if self.has_paused_long && fullest > 2.0 * FILL {
            self.short_only_until = turn_start + SHORT_ONLY_AFTER_BURST;
        }
        let is_long = may_be_long && reads >= MANY_READS && turn_start >= self.short_only_until;
        let longest = if is_long { LONG_PAUSE } else { SHORT_PAUSE };
        let is_trickle = 0.0 < fullest && fullest < FILL && since_last_turn < 2 * longest;
        let pause = is_trickle.then(|| longest.min(since_last_turn.mul_f32(FILL / fullest)));
        self.has_paused_long = pause > Some(SHORT_PAUSE);
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_long_only_for_many_small_reads_and_not_after_a_burst() {
        let mut gathering = Gathering::new();
        let mut now = gathering.last_turn;
        let mut turn = |reads, size, may_be_long| {
            (0..reads).for_each(|_| gathering.note_read(size, 1 << 16));
            now += SHORT_PAUSE;
            gathering.end_turn(now, may_be_long)
        };
        assert_eq!([turn(0, 80, true), turn(100, 60_000, true)], [None, None]);
        assert_eq!([turn(4, 80, true), turn(100, 80, false)], [Some(SHORT_PAUSE); 2]);
        assert_eq!(turn(100, 80, true), Some(LONG_PAUSE));
        assert_eq!([turn(1, 60_000, true), turn(100, 80, true)], [None, Some(SHORT_PAUSE)]);
    }
}
