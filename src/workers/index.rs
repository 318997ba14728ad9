//! Notes when each write's bytes were read and where they went. `rankpump._model.time_index` has the layout.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use crate::event::Mishap;
use crate::queue::batch::{Head, Kind};

/// Stands for the index in an error. No stream has this tag.
pub const INDEX_TAG: u32 = 1;

pub const ENTRY_SIZE: usize = 16;
const LENGTH_BITS: u32 = 20;
const LONGEST: u64 = (1 << LENGTH_BITS) - 1;

/// One read, as the index has it.
pub struct Entry {
    pub tick: u32,
    pub log: u32,
    pub offset: u64,
    pub length: u64,
}

impl Entry {
    pub fn parse(bytes: &[u8; ENTRY_SIZE]) -> Self {
        let whole = u128::from_le_bytes(*bytes);
        let packed = (whole >> 64) as u64;
        Self { tick: whole as u32, log: (whole >> 32) as u32, offset: packed >> LENGTH_BITS, length: packed & LONGEST }
    }
}

/// Where a log's next byte goes. The two differ once its file has been emptied or replaced.
struct Place {
    offset: u64,
    position: u64,
}

pub struct Index {
    path: PathBuf,
    /// It is open only while logs are, so that the folder can be deleted after them, on Windows too.
    file: Option<File>,
    /// The entries that are not written yet. After a refused write, the first may lack its start.
    entries: Vec<u8>,
    places: FxHashMap<u32, Place>,
    /// It never falls, even if the clock does, so that a reader can search by it.
    tick: u32,
}

impl Index {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, entries: Vec::new(), places: FxHashMap::default(), tick: 0 }
    }

    /// What is refused waits for the next call. While its file is missing, entries are dropped.
    pub fn write(&mut self) -> io::Result<()> {
        while self.is_behind() {
            let file = self.file.take().map_or_else(|| File::options().append(true).open(&self.path), Ok);
            match file.and_then(|file| self.file.insert(file).write(&self.entries)) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => drop(self.entries.drain(..count)),
                Err(error) if error.kind() == ErrorKind::NotFound => self.entries.clear(),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn is_behind(&self) -> bool {
        !self.entries.is_empty()
    }

    /// The next write opens its path again.
    pub fn close(&mut self) {
        self.file = None;
    }

    /// The facade has made its file again.
    pub fn restart(&mut self) {
        self.close();
        self.entries.drain(..self.entries.len() % ENTRY_SIZE);
    }

    /// The offset of the log's next byte. Call it before each write: a log begins where its file then stands.
    pub fn offset(&mut self, tag: u32, mut file: &File) -> u64 {
        let place = self.places.entry(tag).or_insert_with(|| {
            let position = file.stream_position().unwrap_or(0);
            Place { offset: position, position }
        });
        place.offset
    }

    /// Notes that so many bytes have been appended to `file`, and says if that no longer has the log's earlier ones.
    pub fn add(&mut self, head: Head, length: u64, mut file: &File) -> Option<Mishap> {
        let place = self.places.get_mut(&head.tag).filter(|_| length > 0 || head.kind == Kind::End)?;
        // A device or a pipe has no position. After no write, the file's own is out of date.
        let end = if length > 0 { file.stream_position().ok() } else { None };
        let position = end.and_then(|end| end.checked_sub(length)).unwrap_or(place.position);
        // Bytes that somebody else has appended get offsets too.
        let (offset, is_emptied) = (place.offset + position.saturating_sub(place.position), position < place.position);
        *place = Place { offset: offset + length, position: position + length };
        if head.kind == Kind::End {
            self.places.remove(&head.tag);
        }
        self.push(head, offset, offset + length);
        is_emptied.then_some(Mishap::Emptied { tag: head.tag, offset, position })
    }

    /// A stream's end gets an entry of no length.
    fn push(&mut self, head: Head, mut offset: u64, end: u64) {
        self.tick = self.tick.max(head.time as u32);
        loop {
            let length = (end - offset).min(LONGEST);
            self.entries.extend(self.tick.to_le_bytes());
            self.entries.extend(head.tag.to_le_bytes());
            self.entries.extend((offset << LENGTH_BITS | length).to_le_bytes());
            offset += length;
            if offset == end {
                return;
            }
        }
    }
}
