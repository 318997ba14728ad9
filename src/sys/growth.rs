//! Enlarges a pipe on Linux while it floods, so that the same bytes take fewer reads, writes and wake-ups.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::io::Errno;
use rustix::pipe::fcntl_setpipe_size;

use super::poller::{LARGEST_READ, READ_SIZE};

/// That is a quarter of an ordinary user's quota for all pipes. Past the quota, the user's new pipes would be tiny.
const MOST_GROWN: usize = 64;

static GROWN: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Growth {
    is_grown: AtomicBool,
    is_refused: AtomicBool,
}

impl Growth {
    pub fn fit(&self, pipe: &File, capacity: usize, size: usize) -> usize {
        let grows = capacity == READ_SIZE && size > READ_SIZE * 3 / 4 && GROWN.load(Relaxed) < MOST_GROWN;
        let shrinks = self.is_grown.load(Relaxed) && size < READ_SIZE / 16;
        if !(grows || shrinks) || self.is_refused.load(Relaxed) {
            return capacity;
        }
        match fcntl_setpipe_size(pipe, if grows { LARGEST_READ } else { READ_SIZE }) {
            Ok(capacity) => {
                self.set_grown(grows);
                capacity
            }
            Err(error) => {
                // A busy one has filled again, and can shrink later.
                self.is_refused.store(error != Errno::BUSY, Relaxed);
                capacity
            }
        }
    }

    fn set_grown(&self, is_grown: bool) {
        match (self.is_grown.swap(is_grown, Relaxed), is_grown) {
            (false, true) => _ = GROWN.fetch_add(1, Relaxed),
            (true, false) => _ = GROWN.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl Drop for Growth {
    fn drop(&mut self) {
        self.set_grown(false);
    }
}
