//! The engine's operations. `rankpump._engine.interface.Engine` says what each of them means.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError;
use std::thread;
use std::time::{Duration, Instant};

pub use crate::event::{Event, Mishap, Reason};
use crate::queue::Queue;
pub use crate::queue::batch::{Batch, Kind};
pub use crate::queue::{Overflow, Progress};
pub use crate::shared::Taken;
use crate::shared::{Shared, park_until};
use crate::stream::Stream;
use crate::stream::countdown::Countdown;
pub use crate::stream::moment::Moment;
use crate::stream::pipe::Pipe;
pub use crate::stream::route::{CrHandling, Form, RouteSpec};
use crate::sys;
pub use crate::text::fold::Fold;
pub use crate::text::format::{Ending, Labels, is_plain};
pub use crate::workers::index::{ENTRY_SIZE, Entry};
pub use crate::workers::turn::Turn;
pub use crate::workers::writer::write_some;
use crate::workers::{reader, writer};

/// How long `close` waits for a thread that may be stuck in a write.
const STUCK_AFTER: Duration = Duration::from_millis(500);

/// Makes a queue one that the engine writes itself.
pub struct Destination {
    pub name: String,
    /// The file for tag 0. Routes can bring their own.
    pub file: Option<File>,
}

pub struct Receipt {
    pub bytes_read: u64,
    pub idle: Duration,
    pub kept: Vec<u8>,
}

pub struct Engine {
    shared: Arc<Shared>,
    max_line: usize,
    /// A forked child has the memory but not the threads, and must touch neither lock nor poller.
    owner: u32,
}

impl Engine {
    pub fn new(max_line: usize, spill_folder: PathBuf, thread_reader: bool) -> io::Result<Self> {
        let shared = Shared::new(sys::new_poller(thread_reader)?, spill_folder);
        shared.spawn(&mut shared.lock(), "rankpump-read", reader::run)?;
        Ok(Self { shared, max_line, owner: std::process::id() })
    }

    pub fn open_queue(
        &self,
        overflow: Overflow,
        destination: Option<Destination>,
        drop_notice: Option<(Vec<u8>, Vec<u8>)>,
    ) -> io::Result<usize> {
        let mut state = self.shared.lock();
        let (id, mut queue) = (state.queues.next_id, Queue::new(overflow, destination.is_some(), drop_notice));
        if let Some(Destination { name, file }) = destination {
            queue.new_files.extend(file.map(|file| (0, file)));
            let turn = Turn::for_destination(name);
            self.shared.spawn(&mut state, "rankpump-write", move |shared| {
                writer::run(shared, id, &turn);
                shared.lock().leave_queue(id);
            })?;
        }
        state.queues.add(queue);
        Ok(id)
    }

    pub fn add_stream(&self, id: u32, file: Option<File>, routes: Vec<RouteSpec>, keep: usize, head: &[u8]) {
        // Locked first, so that the reader cannot see an event for a pipe that it does not know.
        let state = &mut *self.shared.lock();
        let mut stream = Stream::new(routes, keep, self.max_line, &mut state.queues);
        stream.is_fed = file.is_none();
        stream.push(head, Moment::now(), &mut state.queues);
        state.reader_needed |= stream.is_paused(&state.queues);
        state.streams.insert(id, stream);
        state.reader_needed |= state.note_trailing_cr(id);
        match file.map(|file| self.shared.poller.open(id, file)) {
            Some(Ok(source)) => drop(state.pipes.insert(id, Pipe::new(source))),
            Some(Err(error)) => state.end_stream(id, Reason::Error, Some(error)),
            None => {}
        }
    }

    pub fn feed(&self, id: u32, data: &[u8], is_new_file: bool, time: Option<f64>) -> bool {
        let state = &mut *self.shared.lock();
        let Some(stream) = state.streams.get_mut(&id) else { return true };
        if is_new_file {
            stream.break_line(&mut state.queues);
        }
        stream.time_given = time;
        stream.push(data, stream.now(), &mut state.queues);
        let paused = stream.is_paused(&state.queues);
        // The reader times how long a queue stays full, so it must hear that this one is.
        state.reader_needed |= state.note_trailing_cr(id) || paused;
        !paused
    }

    /// Feeds reads that have times, each with its stream, under one lock. Returns a stream that is paused now.
    pub fn play<'a>(&self, reads: impl Iterator<Item = (u32, &'a [u8], f64)>) -> Option<u32> {
        let (state, now) = (&mut *self.shared.lock(), Moment::now());
        let mut paused = None;
        for (id, data, time) in reads {
            let Some(stream) = state.streams.get_mut(&id) else { continue };
            stream.time_given = Some(time);
            stream.push(data, Moment { unix: time, ..now }, &mut state.queues);
            paused = paused.or(stream.is_paused(&state.queues).then_some(id));
        }
        state.reader_needed |= paused.is_some();
        paused
    }

    pub fn end_streams(&self, ids: Vec<u32>, reason: Reason, delay: Duration, allowance: u64) {
        let mut state = self.shared.lock();
        for &id in &ids {
            if let Some(pipe) = state.pipes.get_mut(&id) {
                pipe.allowance = allowance + pipe.source.waiting();
            } else if state.streams.get(&id).is_some_and(|stream| stream.is_fed) {
                state.end_stream(id, reason, None);
            }
        }
        state.countdowns.push(Countdown::new(ids, reason, delay));
        state.reader_needed = true;
    }

    pub fn catch_up(&self, allowance: u64) {
        let mut state = self.shared.lock();
        (state.catch_up_asked, state.reader_needed) = (Some(allowance), true);
    }

    pub fn unroute(&self, id: u32, queue: usize) {
        let state = &mut *self.shared.lock();
        state.queues[queue].latched.remove(&id);
        if let Some(stream) = state.streams.get_mut(&id) {
            stream.unroute(queue, &mut state.queues);
            state.reader_needed = true;
        }
    }

    pub fn receipt(&self, id: u32, limit: usize, forget: bool) -> Option<Receipt> {
        let mut state = self.shared.lock();
        let stream = state.streams.get_mut(&id)?;
        let (bytes_read, idle) = (stream.bytes_read, stream.last_read.elapsed());
        let skipped = stream.kept.len().saturating_sub(limit);
        let kept = if forget && stream.ended {
            let mut kept = state.streams.remove(&id)?.kept;
            drop(state);
            kept.drain(..skipped);
            kept.into()
        } else {
            stream.kept.range(skipped..).copied().collect()
        };
        Some(Receipt { bytes_read, idle, kept })
    }

    pub fn allow_long_pauses(&self, is_allowed: bool) {
        self.shared.lock().allows_long_pauses = is_allowed;
    }

    pub fn watch(&self, id: u32, pid: u32) -> bool {
        self.shared.poller.watch(id, pid).is_ok()
    }

    pub fn events(&self, timeout: Option<Duration>) -> Vec<Event> {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        loop {
            let mut state = self.shared.lock();
            let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            if std::mem::take(&mut state.listener_woken) || is_late || !state.events.is_empty() {
                return std::mem::take(&mut state.events);
            }
            state.listener = Some(thread::current());
            drop(state);
            park_until(deadline);
        }
    }

    pub fn wake(&self) {
        self.shared.lock().listener_woken = true;
    }

    pub fn replace_file(&self, queue: usize, tag: u32, file: File) {
        self.shared.lock().queues[queue].attach(tag, file);
    }

    pub fn keep_index(&self, queue: usize, path: PathBuf, start: f64) {
        let queue = &mut self.shared.lock().queues[queue];
        (queue.index_start, queue.new_index) = (Some(start), Some(path));
    }

    pub fn keep_trying(&self, queue: usize) {
        self.shared.lock().queues[queue].keeps_trying = true;
    }

    pub fn take_mishaps(&self, queue: usize) -> Vec<Mishap> {
        std::mem::take(&mut self.shared.lock().queues[queue].mishaps)
    }

    pub fn put(&self, queue: usize, message: &[u8], line_break: &[u8]) {
        let mut state = self.shared.lock();
        if !line_break.is_empty() && std::mem::take(&mut state.queues[queue].is_mid_line) {
            state.queues[queue].push_message(line_break);
        }
        state.queues[queue].push_message(message);
        state.reader_needed |= state.queues[queue].pauses_streams();
    }

    pub fn take(&self, id: usize, timeout: Option<Duration>) -> Taken {
        let taken = self.shared.take(id, timeout, Vec::new(), |_| ());
        if let Taken::Batch(batch) = &taken {
            let weight = batch.records().map(|record| record.weight).sum();
            self.shared.lock().queues[id].tally.delivered.fetch_add(weight, Relaxed);
        }
        taken
    }

    pub fn taken_weight(&self, id: usize) -> u64 {
        self.shared.lock().queues[id].tally.delivered.load(Relaxed)
    }

    /// Gives back the buffer of a batch from `take`.
    pub fn recycle(&self, id: usize, batch: Batch) {
        self.shared.lock().queues[id].recycle(batch.bytes);
    }

    pub fn progress(&self, id: usize, report_at: Option<u64>) -> Progress {
        let queue = &mut self.shared.lock().queues[id];
        let progress = queue.progress();
        if let Some(at) = report_at.filter(|&at| at > progress.settled) {
            queue.report_settled = Some(queue.report_settled.map_or(at, |earlier| earlier.min(at)));
        }
        progress
    }

    pub fn detach(&self, queue: usize, discard: bool) {
        self.shared.lock().queues[queue].detach(discard);
    }

    pub fn free_queue(&self, queue: usize) {
        self.shared.lock().leave_queue(queue);
    }

    pub fn close(&self) {
        let threads = self.ask_threads_to_end();
        let deadline = Instant::now() + STUCK_AFTER;
        for (thread, returned) in threads {
            let left = deadline.saturating_duration_since(Instant::now());
            if returned.recv_timeout(left) == Err(RecvTimeoutError::Disconnected) {
                // A panic has been reported as an event already.
                let _ = thread.join();
            }
        }
        let pipes = std::mem::take(&mut self.shared.lock().pipes);
        drop(pipes);
        self.shared.poller.close();
    }

    fn ask_threads_to_end(&self) -> Vec<(thread::JoinHandle<()>, std::sync::mpsc::Receiver<()>)> {
        let mut state = self.shared.lock();
        (state.closed, state.reader_needed) = (true, true);
        for id in state.queues.ids_where(|_| true) {
            let queue = &mut state.queues[id];
            queue.detach(queue.has_writer);
        }
        std::mem::take(&mut state.threads)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.owner == std::process::id() {
            self.ask_threads_to_end();
        } else {
            std::mem::forget(self.shared.clone());
        }
    }
}

#[cfg(test)]
mod tests;
