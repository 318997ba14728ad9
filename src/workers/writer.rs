//! Writes one queue to its files, on a thread of its own, because any write can block.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::index::{INDEX_TAG, Index};
use super::turn::Turn;
use crate::event::Event;
use crate::queue::Tally;
use crate::queue::batch::{Batch, Kind, Record};
use crate::shared::{Shared, Taken};
use crate::sys;

/// How soon a writer that waits for a full pipe notices that it was given up on.
const CANCEL_CHECK: Duration = Duration::from_millis(100);

/// A write that blocks tells nothing until it is done. Small ones show progress, and how much a stuck reader has got.
const LARGEST_BLOCKING_WRITE: usize = 16 << 10;

/// By tag.
type Files = FxHashMap<u32, File>;

pub fn run(shared: &Arc<Shared>, id: usize, turn: &Turn) {
    let tally = shared.lock().queues[id].tally.clone();
    let mut files = Files::default();
    let (mut batch, mut index) = (Batch::default(), None::<Index>);
    while let Taken::Batch(next) = shared.take(id, None, batch.bytes, |queue| {
        if let Some(path) = queue.new_index.take() {
            index.get_or_insert_with(|| Index::new(path)).close();
        }
        for (tag, file) in queue.new_files.drain(..) {
            files.insert(tag, file);
            index.iter_mut().for_each(|index| index.forget(tag));
        }
    }) {
        batch = next;
        let _turn = turn.hold();
        if let Err((tag, error)) = write_batch(&batch, &mut files, index.as_mut(), &tally) {
            return shared.lock().fail_queue(id, Event::WriteFailed(id, tag, error));
        }
    }
}

/// The index is written last, so that it never names bytes that are not there yet. An error comes with its tag.
fn write_batch(
    batch: &Batch,
    files: &mut Files,
    mut index: Option<&mut Index>,
    tally: &Tally,
) -> Result<(), (u32, io::Error)> {
    for record in batch.records() {
        let tag = record.head.tag;
        if let (Some(index), Some(file)) = (&mut index, files.get(&tag)) {
            index.add(&record, file).map_err(|error| (tag, error))?;
        }
        deliver(&record, files, tally).map_err(|error| (tag, error))?;
    }
    if let Some(index) = index.filter(|_| !tally.discarded.load(Relaxed)) {
        index.write().map_err(|error| (INDEX_TAG, error))?;
        if files.is_empty() {
            index.close();
        }
    }
    Ok(())
}

fn deliver(record: &Record, files: &mut Files, tally: &Tally) -> io::Result<()> {
    if record.head.kind == Kind::End {
        return files.remove(&record.head.tag).map_or(Ok(()), sys::close);
    }
    let file = files.get(&record.head.tag).ok_or(ErrorKind::NotFound)?;
    let (mut written, mut credited) = (0, 0);
    while written < record.data.len() && !tally.discarded.load(Relaxed) {
        written += write_once(file, &record.data[written..])?;
        // In proportion: exact for bytes as they came, close for labelled lines.
        let due = (u128::from(record.weight) * written as u128 / record.data.len() as u128) as u64;
        tally.delivered.fetch_add(due - credited, Relaxed);
        credited = due;
        if written < record.data.len() {
            sys::wait_writable(file, CANCEL_CHECK);
        }
    }
    Ok(())
}

/// Writes for up to 0.1 s and gives the count, so that a caller in Python can check whether it was given up on.
pub fn write_some(file: &File, data: &[u8]) -> io::Result<usize> {
    let (deadline, mut written) = (Instant::now() + CANCEL_CHECK, write_once(file, data)?);
    while written < data.len()
        && let Some(left) = deadline.checked_duration_since(Instant::now())
    {
        sys::wait_writable(file, left);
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
