//! Plays the entries of a log folder's index. `rankpump._engine.interface.Engine.play` says what that means.

use std::collections::hash_map::Entry::{Occupied, Vacant};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use rustc_hash::FxHashMap;

use crate::engine::{ENTRY_SIZE, Engine, Entry};

#[derive(FromPyObject)]
pub struct IndexRun<'py>(Bound<'py, PyBytes>, usize, i64, i64, Bound<'py, PyDict>);

#[derive(FromPyObject)]
struct Cursor<'py> {
    stream: u32,
    data: Bound<'py, PyBytes>,
    data_offset: u64,
    position: u64,
}

impl Cursor<'_> {
    /// Gives the entry's bytes, if it has them all.
    fn bytes_of(&self, entry: &Entry) -> Option<&[u8]> {
        let start = entry.offset.checked_sub(self.data_offset)? as usize;
        self.data.as_bytes().get(start..start + entry.length as usize)
    }
}

/// Looks at the cursors first and feeds afterwards, since no Python may run under the engine's lock.
pub fn play(engine: &Engine, run: IndexRun) -> PyResult<(usize, Option<u32>)> {
    let IndexRun(entries, start, first_tick, stop_tick, given) = run;
    let entries = entries.as_bytes()[start..].as_chunks::<ENTRY_SIZE>().0.iter().map(Entry::parse);
    let (mut cursors, mut count) = (FxHashMap::<u32, Option<Cursor>>::default(), 0);
    for entry in entries.clone().take_while(|entry| first_tick + i64::from(entry.tick) < stop_tick) {
        let cursor = match cursors.entry(entry.log) {
            Occupied(known) => known.into_mut(),
            Vacant(place) => {
                let Some(cursor) = given.get_item(entry.log)? else { break };
                place.insert(cursor.extract()?)
            }
        };
        if let Some(cursor) = cursor {
            if entry.offset != cursor.position || entry.length == 0 || cursor.bytes_of(&entry).is_none() {
                break;
            }
            cursor.position += entry.length;
        }
        count += 1;
    }
    let reads = entries.take(count).filter_map(|entry| {
        let cursor = cursors[&entry.log].as_ref()?;
        // As `rankpump._model.time_index.time_of` does.
        let time = (first_tick + i64::from(entry.tick)) as f64 / 100.0 + 1e-6;
        Some((cursor.stream, cursor.bytes_of(&entry)?, time))
    });
    let paused = engine.play(reads);
    for (log, cursor) in cursors {
        if let Some(cursor) = cursor {
            given.as_any().get_item(log)?.setattr("position", cursor.position)?;
        }
    }
    Ok((count, paused))
}
