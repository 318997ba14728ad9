//! Enlarges a pipe on Linux while it floods, so that the same bytes take fewer reads, writes and wake-ups.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::io::Errno;
use rustix::pipe::{fcntl_getpipe_size, fcntl_setpipe_size};

use super::poller::{LARGEST_READ, READ_SIZE};

/// 64 pipes of 256 KiB are a quarter of an ordinary user's quota for all pipes. Past the quota, the user's new pipes would be tiny.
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
        // A rank that has set a size of its own keeps it.
        if let Some(own) = fcntl_getpipe_size(pipe).ok().filter(|&actual| actual != capacity) {
            self.is_refused.store(true, Relaxed);
            self.set_grown(false);
            return own;
        }
        match fcntl_setpipe_size(pipe, if grows { LARGEST_READ } else { READ_SIZE }) {
            Ok(capacity) => {
                self.set_grown(grows);
                capacity
            }
            Err(error) => {
                // EBUSY says that it holds more than the new size, so it can shrink later.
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
