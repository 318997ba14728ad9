//! Moves a stalled queue's backlog to unlinked files, on a thread of its own: a disk can hang too.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use crate::batch::Batch;
use crate::state::{Event, Shared};
use crate::sys::lock;

/// The backlog is spread over about this many files, each closed once it is read. That gives disk
/// space back on every file system, for few descriptors.
const SEGMENTS: u64 = 16;
const SEGMENT_SIZES: (u64, u64) = (1 << 20, 1 << 30);

/// Where one batch lies on disk.
pub struct Extent {
    segment: Arc<Mutex<File>>,
    offset: u64,
    pub len: usize,
}

impl Extent {
    pub fn load(self, mut buffer: Vec<u8>) -> io::Result<Batch> {
        buffer.resize(self.len, 0);
        let mut file = lock(&self.segment);
        file.seek(SeekFrom::Start(self.offset))?;
        file.read_exact(&mut buffer)?;
        Ok(buffer.into())
    }
}

#[derive(Default)]
struct Spool {
    /// Weak, so that the last extent to be read closes it.
    segment: Weak<Mutex<File>>,
    used: u64,
}

impl Spool {
    fn store(&mut self, bytes: &[u8], folder: &Path, segment_size: u64) -> io::Result<Extent> {
        let segment = match self.segment.upgrade() {
            Some(segment) if self.used < segment_size => segment,
            _ => {
                let segment = Arc::new(Mutex::new(tempfile::tempfile_in(folder)?));
                *self = Self { segment: Arc::downgrade(&segment), used: 0 };
                segment
            }
        };
        let offset = self.used;
        let mut file = lock(&segment);
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)?;
        drop(file);
        self.used += bytes.len() as u64;
        Ok(Extent { segment, offset, len: bytes.len() })
    }
}

pub fn run(shared: &Arc<Shared>, id: usize) {
    let mut spool = Spool::default();
    loop {
        let mut state = shared.lock();
        let queue = &mut state.queues[id];
        if queue.is_detached() {
            return;
        }
        let segment_size = (queue.spill_limit() / SEGMENTS).clamp(SEGMENT_SIZES.0, SEGMENT_SIZES.1);
        let Some(batch) = queue.begin_spill() else {
            queue.spiller = Some(thread::current());
            drop(state);
            thread::park();
            continue;
        };
        drop(state);
        let stored = spool.store(&batch.bytes, &shared.spill_folder, segment_size);
        let mut state = shared.lock();
        let extent = stored.map_err(|error| state.events.push(Event::SpillFailed(id, error))).ok();
        state.queues[id].end_spill(batch, extent);
    }
}
