//! Notes when each write's bytes were read and where they went. `rankpump._results.folder_format` has the layout.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use crate::queue::batch::{Kind, Record};

/// Stands for the index in an error. No stream has this tag.
pub const INDEX_TAG: u32 = 1;

const LENGTH_BITS: u32 = 20;
const LONGEST: u64 = (1 << LENGTH_BITS) - 1;

pub struct Index {
    path: PathBuf,
    /// It is open only while logs are, so that the folder can be deleted after them, on Windows too.
    file: Option<File>,
    /// The entries that are not written yet.
    entries: Vec<u8>,
    /// The size of each tag's present file, from its first write on.
    sizes: FxHashMap<u32, u64>,
    /// It never falls, even if the clock does, so that a reader can search by it.
    tick: u32,
}

impl Index {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, entries: Vec::new(), sizes: FxHashMap::default(), tick: 0 }
    }

    /// While its file is missing, entries are dropped. The facade makes it again.
    pub fn write(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| File::options().append(true).open(&self.path), Ok);
        let written = file.and_then(|file| self.file.insert(file).write_all(&self.entries));
        self.entries.clear();
        written.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    /// The next write opens its path again.
    pub fn close(&mut self) {
        self.file = None;
    }

    /// Call it before the record is written to `file`. A stream's end gets an entry of no length.
    pub fn add(&mut self, record: &Record, file: &File) -> io::Result<()> {
        let tag = record.head.tag;
        let mut offset = self.sizes.get(&tag).map_or_else(|| file.metadata().map(|m| m.len()), |&size| Ok(size))?;
        let end = offset + record.data.len() as u64;
        if record.head.kind == Kind::End {
            self.forget(tag);
        } else {
            self.sizes.insert(tag, end);
        }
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
