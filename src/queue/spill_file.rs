//! Keeps batches in unlinked temporary files.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use super::batch::Batch;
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
pub struct Spool {
    /// The file that is being filled. Only extents keep it open, so it closes when the last is read.
    segment: Weak<Mutex<File>>,
    used: u64,
}

impl Spool {
    /// `limit` is the most that the queue may have on disk, and decides how large each file gets.
    pub fn store(&mut self, bytes: &[u8], folder: &Path, limit: u64) -> io::Result<Extent> {
        let segment_size = (limit / SEGMENTS).clamp(SEGMENT_SIZES.0, SEGMENT_SIZES.1);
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
