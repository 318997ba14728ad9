//! Writes one queue to its files, on a thread of its own, because any write can block.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::index::{INDEX_TAG, Index};
use super::turn::{ABANDONED_LINE, NO_OPEN_LINE, Turn};
use crate::event::{Event, Mishap};
use crate::queue::batch::{Batch, Kind, Record};
use crate::queue::{Queue, Tally};
use crate::shared::{Shared, Taken};
use crate::sys;

/// How soon a writer that waits for a full pipe notices that it was given up on.
const CANCEL_CHECK: Duration = Duration::from_millis(100);
const INDEX_RETRY: Duration = Duration::from_millis(200);

/// A write that blocks tells nothing until it is done. Small ones show progress, and how much a stuck reader has got.
const LARGEST_BLOCKING_WRITE: usize = 16 << 10;

struct Writer {
    /// What `Turn::open_line` holds while our last line has no ending.
    id: usize,
    has_left_line_open: Cell<bool>,
    /// By tag.
    files: FxHashMap<u32, File>,
    index: Option<Index>,
    tally: Arc<Tally>,
    keeps_trying: bool,
    mishaps: Vec<Mishap>,
    keeps_endings: bool,
}

pub fn run(shared: &Arc<Shared>, id: usize, turn: &Turn) {
    let tally = shared.lock().queues[id].tally.clone();
    let mut writer = Writer {
        id: turn.new_writer_id(),
        has_left_line_open: Cell::new(false),
        files: FxHashMap::default(),
        index: None,
        tally,
        keeps_trying: false,
        mishaps: Vec::new(),
        keeps_endings: false,
    };
    let mut batch = Batch::default();
    loop {
        let timeout = writer.index.as_ref().is_some_and(Index::is_behind).then_some(INDEX_RETRY);
        batch = match shared.take(id, timeout, batch.bytes, |queue| writer.pick_up(queue)) {
            Taken::Batch(next) => next,
            Taken::Nothing => Batch::default(),
            Taken::Exhausted => break,
        };
        let _turn = turn.hold();
        if let Err((tag, error)) = writer.write_batch(&batch, turn) {
            return shared.lock().fail_queue(id, Event::WriteFailed(id, tag, error));
        }
        if !writer.mishaps.is_empty() {
            shared.lock().note_mishaps(id, std::mem::take(&mut writer.mishaps));
        }
    }
    // A reader finds out by itself that times are missing.
    let _ = writer.index.as_mut().map(Index::write);
}

impl Writer {
    fn pick_up(&mut self, queue: &mut Queue) {
        if let Some(path) = queue.new_index.take() {
            self.index.get_or_insert_with(|| Index::new(path)).restart();
        }
        self.files.extend(queue.new_files.drain(..));
        (self.keeps_trying, self.keeps_endings) = (queue.keeps_trying, queue.keeps_endings);
    }

    /// The index is written last, so that it never names bytes that are not there yet. An error comes with its tag.
    fn write_batch(&mut self, batch: &Batch, turn: &Turn) -> Result<(), (u32, io::Error)> {
        for record in batch.records() {
            self.deliver(&record, turn)?;
        }
        let Some(index) = &mut self.index else { return Ok(()) };
        let outcome = index.write();
        if self.files.is_empty() {
            index.close();
        }
        outcome.or_else(|error| self.refuse(INDEX_TAG, 0, 0, error))
    }

    fn deliver(&mut self, record: &Record, turn: &Turn) -> Result<(), (u32, io::Error)> {
        let (tag, before) = (record.head.tag, self.tally.delivered.load(Relaxed));
        let file = self.files.get(&tag).ok_or((tag, ErrorKind::NotFound.into()))?;
        let offset = self.index.as_mut().map_or(0, |index| index.offset(tag, file));
        let mut written = 0;
        let mut outcome = if self.index.is_none() && (self.keeps_trying || self.keeps_endings) {
            self.write_lines(record, file, turn, &mut written)
        } else {
            write_record(record, file, &self.tally, &mut written)
        };
        self.mishaps.extend(self.index.as_mut().and_then(|index| index.add(record.head, written as u64, file)));
        if record.head.kind == Kind::End {
            outcome = self.files.remove(&tag).map_or(Ok(()), sys::close);
        }
        let missing = record.weight - (self.tally.delivered.load(Relaxed) - before);
        outcome.or_else(|error| self.refuse(tag, offset + written as u64, missing, error))
    }

    /// Writes a record so that it joins no line of another writer's, and leaves no half of a line after an error.
    fn write_lines(&self, record: &Record, file: &File, turn: &Turn, written: &mut usize) -> io::Result<()> {
        let Some(last) = record.data.last() else { return Ok(()) };
        let delivered_before = self.tally.delivered.load(Relaxed);
        let open_line = turn.open_line.load(Relaxed);
        let has_another_ended_ours = self.has_left_line_open.take() && open_line != self.id;
        let data = record.data.strip_prefix(b"\n").filter(|_| has_another_ended_ours).unwrap_or(record.data);
        if ![NO_OPEN_LINE, self.id].contains(&open_line) {
            write_record(&Record { data: b"\n", weight: 0, ..*record }, file, &self.tally, &mut 0)?;
            turn.open_line.store(NO_OPEN_LINE, Relaxed);
        }
        let outcome = write_record(&Record { data, ..*record }, file, &self.tally, written);
        if outcome.is_ok() {
            self.has_left_line_open.set(!matches!(last, b'\n' | b'\r'));
            turn.open_line.store(if self.has_left_line_open.get() { self.id } else { NO_OPEN_LINE }, Relaxed);
        } else if self.keeps_trying {
            let _ = take_back(file, std::mem::take(written) as u64);
            self.tally.delivered.store(delivered_before, Relaxed);
            let _ = turn.open_line.compare_exchange(self.id, ABANDONED_LINE, Relaxed, Relaxed);
        }
        outcome
    }

    fn refuse(&mut self, tag: u32, offset: u64, size: u64, error: io::Error) -> Result<(), (u32, io::Error)> {
        if !self.keeps_trying {
            return Err((tag, error));
        }
        self.mishaps.push(Mishap::Refused { tag, offset, size, error });
        Ok(())
    }
}

fn write_record(record: &Record, file: &File, tally: &Tally, written: &mut usize) -> io::Result<()> {
    let mut credited = 0;
    while *written < record.data.len() && !tally.discarded.load(Relaxed) {
        *written += write_once(file, &record.data[*written..])?;
        // In proportion: exact for bytes as they came, close for labelled lines.
        let due = (u128::from(record.weight) * *written as u128 / record.data.len() as u128) as u64;
        tally.delivered.fetch_add(due - credited, Relaxed);
        credited = due;
        if *written < record.data.len() {
            sys::wait_writable(file, CANCEL_CHECK);
        }
    }
    Ok(())
}

/// Cuts off the bytes that have just been appended, unless somebody else's have come after them.
fn take_back(mut file: &File, count: u64) -> io::Result<()> {
    let end = file.stream_position()?;
    if count > 0 && end >= count && file.metadata()?.len() == end {
        file.set_len(end - count)?;
        // In case it was not opened to append.
        file.seek(SeekFrom::Start(end - count))?;
    }
    Ok(())
}

/// Writes for up to 0.1 s and gives the count, so that a caller in Python can check whether it was given up on.
pub fn write_some(file: &File, data: &[u8]) -> io::Result<usize> {
    let blocks = data.len() > LARGEST_BLOCKING_WRITE && sys::blocks_on_reader(file);
    let (deadline, mut written) = (Instant::now() + CANCEL_CHECK, write_once(file, data)?);
    while written < data.len()
        && let Some(left) = deadline.checked_duration_since(Instant::now())
    {
        if !blocks {
            sys::wait_writable(file, left);
        }
        written += write_once(file, &data[written..])?;
    }
    Ok(written)
}

/// 0 if there is no room now.
fn write_once(mut file: &File, mut data: &[u8]) -> io::Result<usize> {
    if data.len() > LARGEST_BLOCKING_WRITE && sys::blocks_on_reader(file) {
        // Whole lines where it can, since another process may write between two calls.
        let line_end = memchr::memrchr(b'\n', &data[..LARGEST_BLOCKING_WRITE]);
        data = &data[..line_end.map_or(LARGEST_BLOCKING_WRITE, |at| at + 1)];
    }
    match file.write(data) {
        Ok(0) => Err(ErrorKind::WriteZero.into()),
        Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => Ok(0),
        outcome => outcome,
    }
}
