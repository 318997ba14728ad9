//! When a chunk was read. `rankpump._util.clock.unix_time` is the twin of its time of day.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

static FIRST_LOOK: LazyLock<Instant> = LazyLock::new(Instant::now);
/// The Unix time of `FIRST_LOOK` in nanoseconds, by the latest that the system's clock has ever implied.
static GREATEST_OFFSET: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Moment {
    pub instant: Instant,
    /// If the system's clock is set back, this goes on as before, so that the order of lines holds.
    pub unix: f64,
}

impl Moment {
    /// Takes up the time of the facade, which may have seen the clock before it was set back.
    pub fn advance_to(unix: f64) {
        let now = Self::now();
        let offset = Duration::from_secs_f64(unix).saturating_sub(now.instant - *FIRST_LOOK);
        GREATEST_OFFSET.fetch_max(offset.as_nanos() as u64, Relaxed);
    }

    pub fn now() -> Self {
        let first_look = *FIRST_LOOK;
        let (wall, instant) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now());
        let steady = instant - first_look;
        let offset = wall.saturating_sub(steady).as_nanos() as u64;
        let greatest = GREATEST_OFFSET.fetch_max(offset, Relaxed).max(offset);
        Self { instant, unix: (steady + Duration::from_nanos(greatest)).as_secs_f64() }
    }
}
