//! Writes one queue to its files, on a thread of its own, because any write can block.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::turn::Turn;
use crate::event::Event;
use crate::queue::Tally;
use crate::queue::batch::{Batch, Kind, Record};
use crate::shared::{Shared, Taken};
use crate::sys;

/// How soon a writer that waits for a full pipe notices that it was given up on.
const CANCEL_CHECK: Duration = Duration::from_millis(100);

pub fn run(shared: &Arc<Shared>, id: usize, turn: &Turn) {
    let tally = shared.lock().queues[id].tally.clone();
    let mut files = HashMap::new();
    let mut batch = Batch::default();
    while let Taken::Batch(next) = shared.take(id, None, batch.bytes, |queue| {
        files.extend(queue.new_files.drain(..));
    }) {
        batch = next;
        let _turn = turn.hold();
        for record in batch.records() {
            if let Err(error) = deliver(&record, &mut files, &tally) {
                return shared.lock().fail_queue(id, Event::WriteFailed(id, record.head.tag, error));
            }
        }
    }
}

fn deliver(record: &Record, files: &mut HashMap<u32, File>, tally: &Tally) -> io::Result<()> {
    if record.head.kind == Kind::End {
        return files.remove(&record.head.tag).map_or(Ok(()), sys::close);
    }
    let mut file = files.get(&record.head.tag).ok_or(ErrorKind::NotFound)?;
    let (mut written, mut credited) = (0, 0);
    while written < record.data.len() && !tally.discarded.load(Relaxed) {
        match file.write(&record.data[written..]) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => written += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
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
