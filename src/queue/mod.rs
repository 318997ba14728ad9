//! What waits for one sink, and what happens when there is too much of it. It does no I/O.
//!
//! From oldest to newest, the backlog is `spilled`, the batch on its way to disk, then `batches`.

pub mod batch;
pub mod spill_file;

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::Thread;
use std::time::{Duration, Instant};

use crate::event::Mishap;
use batch::{Batch, Head, Kind};
use spill_file::Extent;

const CAPACITY: usize = 8 << 20;
/// A full queue counts as full until it is down to this, so that a slow sink cannot keep resetting
/// the clock by taking a little at a time.
const RELIEF: usize = CAPACITY / 2;
const PATIENCE: Duration = Duration::from_millis(100);
const BATCH_SIZE: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overflow {
    Spill { limit: u64 },
    Block,
    Drop,
}

#[derive(Clone, Copy, PartialEq)]
enum Pressure {
    Easy,
    FullSince(Instant),
    /// Full for longer than `PATIENCE`.
    Overdue,
}

/// What a consumer updates and reads without the lock.
#[derive(Default)]
pub struct Tally {
    /// The weight that reached the sink.
    pub delivered: AtomicU64,
    pub discarded: AtomicBool,
}

pub enum Next {
    InMemory(Batch),
    OnDisk(Extent),
}

/// Positions count the bytes of records since the queue was opened.
pub struct Progress {
    pub accepted: u64,
    pub settled: u64,
    pub lost: u64,
    pub blocked: bool,
}

/// A line whose newline is still to come. Any other output for the same place must write that first.
pub struct OpenLine {
    /// The route whose next piece continues it, if one is to come.
    pub route: Option<u64>,
    pub newline: Vec<u8>,
}

pub struct Queue {
    pub has_writer: bool,
    /// If its writer keeps an index, the Unix time from which that counts.
    pub index_start: Option<f64>,
    /// The index's path, until the writer has picked it up.
    pub new_index: Option<PathBuf>,
    /// A write that fails does not end its writer.
    pub keeps_trying: bool,
    /// Its lines keep their own endings, so its writer may leave one open.
    pub keeps_endings: bool,
    pub mishaps: Vec<Mishap>,
    pub tally: Arc<Tally>,
    /// Files that the writer has yet to pick up, by tag.
    pub new_files: Vec<(u32, File)>,
    /// The streams whose rank has had its marker hidden on the other stream.
    pub latched: HashSet<u32>,
    /// The consumer, while it is parked.
    pub consumer: Option<Thread>,
    /// The thread that moves batches to disk, while it is parked.
    pub spiller: Option<Thread>,
    pub spiller_started: bool,
    /// The facade wants an event when `settled` gets here.
    pub report_settled: Option<u64>,
    /// A `Progress` event is to be sent when the lock is released.
    pub news: bool,
    /// Paused streams may go on.
    pub relieved: bool,
    /// The last bytes that it got as they came did not end a line.
    pub is_mid_line: bool,
    /// The labelled lines that wait for their next piece, by their place.
    pub open_lines: HashMap<u32, OpenLine>,
    /// How many routes have led here.
    pub route_count: u64,
    /// Counts who may still touch it: the facade, its writer and its spiller. The last to leave frees it.
    pub users: usize,

    overflow: Overflow,
    /// The words before and after the count in a message about dropped bytes.
    drop_notice: Option<(Vec<u8>, Vec<u8>)>,
    pressure: Pressure,
    batches: VecDeque<Batch>,
    /// The size of `batches` and of the batch on its way to disk.
    in_memory: usize,
    /// Emptied buffers, the most recently used last.
    spare: Vec<Vec<u8>>,
    spilled: VecDeque<Extent>,
    on_disk: u64,
    /// The sink has fallen behind, and has not yet caught up with the disk.
    spilling: bool,
    moving: bool,
    spill_failed: bool,

    accepted: u64,
    taken: u64,
    settled: u64,
    accepted_weight: u64,
    refused_weight: u64,
    /// The part of `accepted_weight` that its files have refused.
    skipped_weight: u64,
    /// The part of `refused_weight` that no message has mentioned.
    unannounced: u64,
    /// It takes nothing more.
    detached: bool,
}

impl Queue {
    pub fn new(overflow: Overflow, has_writer: bool, drop_notice: Option<(Vec<u8>, Vec<u8>)>) -> Self {
        Self {
            has_writer,
            index_start: None,
            new_index: None,
            keeps_trying: false,
            keeps_endings: false,
            mishaps: Vec::new(),
            tally: Arc::default(),
            new_files: Vec::new(),
            latched: HashSet::new(),
            consumer: None,
            spiller: None,
            spiller_started: false,
            report_settled: None,
            news: false,
            is_mid_line: false,
            open_lines: HashMap::new(),
            route_count: 0,
            users: 1 + usize::from(has_writer),
            relieved: false,
            overflow,
            drop_notice,
            pressure: Pressure::Easy,
            batches: VecDeque::new(),
            in_memory: 0,
            spare: Vec::new(),
            spilled: VecDeque::new(),
            on_disk: 0,
            spilling: false,
            moving: false,
            spill_failed: false,
            accepted: 0,
            taken: 0,
            settled: 0,
            accepted_weight: 0,
            refused_weight: 0,
            skipped_weight: 0,
            unannounced: 0,
            detached: false,
        }
    }

    pub fn attach(&mut self, tag: u32, file: File) {
        if !self.detached {
            self.new_files.push((tag, file));
        }
    }

    pub fn push(&mut self, head: Head, weight: usize, fill: impl FnOnce(&mut Vec<u8>)) {
        if self.detached {
            self.refused_weight += weight as u64;
            return;
        }
        if self.batches.back().is_none_or(|batch| batch.bytes.len() >= BATCH_SIZE) {
            // There may be thousands of queues, most of which never get much.
            let capacity = if self.accepted < BATCH_SIZE as u64 { 0 } else { 2 * BATCH_SIZE };
            let buffer = self.spare.pop().unwrap_or_else(|| Vec::with_capacity(capacity));
            self.batches.push_back(buffer.into());
        }
        let batch = self.batches.back_mut().expect("a batch was just added");
        let before = batch.bytes.len();
        batch.push(head, weight, fill);
        let added = batch.bytes.len() - before;
        self.in_memory += added;
        self.accepted += added as u64;
        self.accepted_weight += weight as u64;
        if self.in_memory >= CAPACITY && self.pressure == Pressure::Easy {
            self.pressure = Pressure::FullSince(Instant::now());
        }
    }

    pub fn push_message(&mut self, text: &[u8]) {
        // An empty message only marks a position, so it ends no line.
        let open = if text.is_empty() { None } else { self.open_lines.remove(&0) };
        let newline = open.map(|line| line.newline).unwrap_or_default();
        self.push(Head { kind: Kind::Message, tag: 0, time: 0.0 }, 0, |out| out.extend(newline.iter().chain(text)));
    }

    pub fn count_dropped(&mut self, weight: usize) {
        self.refused_weight += weight as u64;
        self.unannounced += weight as u64;
    }

    pub fn note_mishaps(&mut self, mishaps: Vec<Mishap>) {
        for mishap in mishaps {
            if let Mishap::Refused { size, .. } = mishap {
                self.skipped_weight += size;
            }
            self.mishaps.push(mishap);
        }
    }

    pub fn is_dropping(&self) -> bool {
        self.overflow == Overflow::Drop && self.pressure == Pressure::Overdue
    }

    pub fn pauses_streams(&self) -> bool {
        self.is_full() && !self.is_dropping()
    }

    pub fn is_full(&self) -> bool {
        self.pressure != Pressure::Easy
    }

    /// Starts the overflow policy if it is due; else says when it will be.
    pub fn check_patience(&mut self, now: Instant) -> Option<Instant> {
        let Pressure::FullSince(since) = self.pressure else { return None };
        if now < since + PATIENCE {
            return Some(since + PATIENCE);
        }
        self.pressure = Pressure::Overdue;
        self.spilling = matches!(self.overflow, Overflow::Spill { .. });
        self.relieved |= self.is_dropping();
        self.news |= self.is_blocked();
        None
    }

    pub fn is_readable(&self) -> bool {
        !self.spilled.is_empty() || (!self.moving && !self.batches.is_empty())
    }

    pub fn has_full_batch(&self) -> bool {
        self.in_memory >= BATCH_SIZE && self.is_readable()
    }

    pub fn is_exhausted(&self) -> bool {
        self.detached && !self.moving && !self.is_readable()
    }

    /// Hands out the oldest batch. Asking again says that the last one is dealt with.
    pub fn pop(&mut self) -> Option<Next> {
        self.settled = self.taken;
        self.news |= self.report_settled.take_if(|&mut at| self.settled >= at).is_some();
        if let Some(extent) = self.spilled.pop_front() {
            self.on_disk -= extent.len as u64;
            self.taken += extent.len as u64;
            return Some(Next::OnDisk(extent));
        }
        if self.moving {
            return None;
        }
        let batch = self.batches.pop_front()?;
        self.taken += batch.bytes.len() as u64;
        self.free(batch.bytes.len());
        if self.pressure == Pressure::Easy {
            (self.spilling, self.spill_failed) = (false, false);
        }
        Some(Next::InMemory(batch))
    }

    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        let is_usual = (2 * BATCH_SIZE..=8 * BATCH_SIZE).contains(&buffer.capacity());
        if is_usual && !self.detached && self.spare.len() < CAPACITY / BATCH_SIZE {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    pub fn spill_limit(&self) -> u64 {
        if let Overflow::Spill { limit } = self.overflow { limit } else { 0 }
    }

    pub fn wants_spill(&self) -> bool {
        self.spilling && !self.moving && !self.detached && self.in_memory > RELIEF && self.can_spill()
    }

    pub fn begin_spill(&mut self) -> Option<Batch> {
        let batch = self.wants_spill().then(|| self.batches.pop_front())??;
        self.moving = true;
        Some(batch)
    }

    /// Without an extent the batch goes back, and the queue blocks until the sink has caught up.
    pub fn end_spill(&mut self, batch: Batch, extent: Option<Extent>) {
        self.moving = false;
        if self.tally.discarded.load(Relaxed) {
            return;
        }
        if let Some(extent) = extent {
            self.on_disk += extent.len as u64;
            self.free(extent.len);
            self.spilled.push_back(extent);
            self.recycle(batch.bytes);
        } else {
            self.batches.push_front(batch);
            self.fail_spill();
        }
        self.news |= self.is_blocked();
    }

    pub fn fail_spill(&mut self) {
        self.spill_failed = true;
        self.news = true;
    }

    /// Takes nothing more. With `discard`, what it holds is lost too.
    pub fn detach(&mut self, discard: bool) {
        self.detached = true;
        self.pressure = Pressure::Easy;
        self.relieved = true;
        self.spare = Vec::new();
        if discard {
            self.tally.discarded.store(true, Relaxed);
            self.batches.clear();
            self.spilled.clear();
            self.new_files.clear();
            self.taken = self.accepted;
            self.settled = self.accepted;
            self.news = true;
        }
    }

    pub fn is_detached(&self) -> bool {
        self.detached
    }

    pub fn progress(&self) -> Progress {
        let undelivered = self.accepted_weight - self.tally.delivered.load(Relaxed);
        let lost =
            self.refused_weight + if self.tally.discarded.load(Relaxed) { undelivered } else { self.skipped_weight };
        Progress { accepted: self.accepted, settled: self.settled, lost, blocked: self.is_blocked() }
    }

    fn can_spill(&self) -> bool {
        !self.spill_failed && self.on_disk < self.spill_limit()
    }

    /// It is full and can neither spill nor drop, so its streams stay paused until the consumer takes a batch.
    fn is_blocked(&self) -> bool {
        self.pressure == Pressure::Overdue && !self.is_dropping() && !self.can_spill()
    }

    fn free(&mut self, size: usize) {
        self.in_memory -= size;
        if self.in_memory > RELIEF || self.pressure == Pressure::Easy {
            return;
        }
        self.pressure = Pressure::Easy;
        self.relieved = true;
        if let Some((before, after)) = &self.drop_notice
            && self.unannounced > 0
        {
            let count = std::mem::take(&mut self.unannounced).to_string();
            self.push_message(&[before, count.as_bytes(), after].concat());
        }
    }
}
