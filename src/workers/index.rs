//! Notes when each write's bytes were read and where they went. `rankpump._results.folder_format` has the layout.

use std::fs::File;
use std::io;

use rustc_hash::FxHashMap;

use crate::queue::batch::Record;

/// The tag of the index's own file. No stream has it.
pub const INDEX_TAG: u32 = 1;

const LENGTH_BITS: u32 = 20;
const LONGEST: u64 = (1 << LENGTH_BITS) - 1;

#[derive(Default)]
pub struct Index {
    /// Those that are not written yet.
    pub entries: Vec<u8>,
    /// The size of each tag's present file, from its first write on.
    sizes: FxHashMap<u32, u64>,
    /// It never falls, even if the clock does, so that a reader can search by it.
    tick: u32,
}

impl Index {
    /// Call it before the record is written to `file`. A stream's end gets an entry of no length.
    pub fn add(&mut self, record: &Record, file: &File) -> io::Result<()> {
        let tag = record.head.tag;
        let mut offset = self.sizes.get(&tag).map_or_else(|| file.metadata().map(|m| m.len()), |&size| Ok(size))?;
        let end = offset + record.data.len() as u64;
        self.sizes.insert(tag, end);
        self.tick = self.tick.max(record.head.time as u32);
        loop {
            let length = (end - offset).min(LONGEST);
            self.entries.extend(self.tick.to_le_bytes());
            self.entries.extend(tag.to_le_bytes());
            self.entries.extend((offset << LENGTH_BITS | length).to_le_bytes());
            offset += length;
            if offset == end {
                return Ok(());
            }
        }
    }

    /// The tag's file has been closed or replaced.
    pub fn forget(&mut self, tag: u32) {
        self.sizes.remove(&tag);
    }
}
