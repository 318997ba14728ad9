//! Shows a line that several ranks print at about the same time once, and keeps each rank's order.
//!
//! `rankpump._engine.interface.Fold` says what each call means. A text is stored once, however many copies wait.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::io::Write;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::text::framer::{Block, End};

const MOST_TEXTS: usize = 100_000;
const MOST_TEXT_BYTES: usize = 8 << 20;
const MOST_COPIES: usize = 2_000_000;
const MOST_READS: usize = 50_000;
const MOST_RECURSION: usize = 32;
const OUTPUT_SIZE: usize = 256 << 10;
/// An unused `Text` keeps this much room for the next.
const KEPT_CAPACITY: usize = 256;

/// An index into `Fold::texts`.
type TextId = u32;

#[derive(Default)]
struct Text {
    bytes: Vec<u8>,
    is_stderr: bool,
    hash: u64,
    /// The ranks that have it waiting, in rising order, each with the number of its copies.
    holders: SmallVec<[(u64, u32); 1]>,
}

impl Text {
    fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_CAPACITY);
        self.holders.clear();
        if self.holders.capacity() * size_of::<(u64, u32)>() > KEPT_CAPACITY {
            self.holders.shrink_to_fit();
        }
    }
}

/// What the lines of one `add` have in common.
struct Read {
    serial: u64,
    prefix: Vec<u8>,
    lines_left: usize,
}

/// One rank's waiting lines, the oldest first. It exists only while it has some.
#[derive(Default)]
struct Waiting {
    lines: VecDeque<TextId>,
    reads: VecDeque<Read>,
}

#[derive(Clone, Copy)]
struct Arrival {
    rank: u64,
    serial: u64,
    when: f64,
    due: f64,
}

#[derive(Default)]
pub struct Fold {
    /// The bytes of all the copies that wait.
    pub held: usize,
    texts: Vec<Text>,
    unused: Vec<TextId>,
    /// It holds indexes alone, so that it stays in the processor's cache.
    by_hash: HashTable<TextId>,
    by_rank: FxHashMap<u64, Waiting>,
    by_age: VecDeque<Arrival>,
    next_serial: u64,
    text_bytes: usize,
    copies: usize,
    /// The ranks of the line that is being shown. It is a field only to keep its memory.
    sharers: Vec<u64>,
}

impl Fold {
    pub fn add(&mut self, rank: u64, is_stderr: bool, prefix: &[u8], block: &[u8], when: f64, due: f64) {
        let mut own = self.by_rank.remove(&rank).unwrap_or_default();
        let before = own.lines.len();
        let lines = Block::new(block, End::Newline).lines();
        let mut hashed = Vec::with_capacity(block.len() / 64);
        hashed.extend(lines.map(|line| (line, FxBuildHasher.hash_one((line, is_stderr)))));
        for (line, hash) in hashed {
            let id = self.find_or_store(line, is_stderr, hash);
            let holders = &mut self.texts[id as usize].holders;
            match holders.binary_search_by_key(&rank, |holder| holder.0) {
                Ok(at) => holders[at].1 += 1,
                Err(at) if at == holders.len() => holders.push((rank, 1)),
                Err(at) => holders.insert(at, (rank, 1)),
            }
            own.lines.push_back(id);
        }
        let (count, serial) = (own.lines.len() - before, self.next_serial);
        own.reads.push_back(Read { serial, prefix: prefix.to_vec(), lines_left: count });
        self.by_rank.insert(rank, own);
        self.by_age.push_back(Arrival { rank, serial, when, due });
        self.next_serial += 1;
        self.copies += count;
        self.held += block.len() + 1;
    }

    pub fn release(&mut self, now: f64, read_before: f64, all_ranks: usize, out: &mut Vec<u8>) {
        let unused_before = self.unused.len();
        while let Some(&oldest) = self.by_age.front() {
            let Some(own) = self.by_rank.get(&oldest.rank).filter(|own| own.reads[0].serial == oldest.serial) else {
                self.by_age.pop_front();
                continue;
            };
            let id = own.lines[0];
            let is_due = oldest.when < read_before || now >= oldest.due || self.is_overfull();
            if out.len() >= OUTPUT_SIZE || !(is_due || self.texts[id as usize].holders.len() == all_ranks) {
                break;
            }
            if !(is_due && self.show_unshared(oldest.rank, out)) {
                self.gather_and_show(id, &mut Vec::new(), out);
            }
        }
        // They are removed in a loop of their own, so that the cache misses overlap.
        for &id in &self.unused[unused_before..] {
            self.by_hash
                .find_entry(self.texts[id as usize].hash, |&known| known == id)
                .expect("it was in use")
                .remove();
        }
    }

    pub fn next_due(&self) -> Option<f64> {
        self.by_age.front().map(|oldest| oldest.due)
    }

    fn is_overfull(&self) -> bool {
        self.texts.len() - self.unused.len() > MOST_TEXTS
            || self.text_bytes > MOST_TEXT_BYTES
            || self.copies > MOST_COPIES
            || self.by_age.len() > MOST_READS
    }

    fn find_or_store(&mut self, line: &[u8], is_stderr: bool, hash: u64) -> TextId {
        let text = |id: &TextId| &self.texts[*id as usize];
        let is_same = |id: &TextId| text(id).is_stderr == is_stderr && text(id).bytes == line;
        let place = match self.by_hash.entry(hash, is_same, |id| text(id).hash) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(place) => place,
        };
        let free = self.unused.pop().unwrap_or_else(|| {
            self.texts.push(Text::default());
            (self.texts.len() - 1) as TextId
        });
        place.insert(free);
        let text = &mut self.texts[free as usize];
        (text.is_stderr, text.hash) = (is_stderr, hash);
        text.bytes.extend_from_slice(line);
        self.text_bytes += line.len();
        free
    }

    /// Shows the lines of a rank's oldest read, until one that another rank shares. Says whether there was any.
    fn show_unshared(&mut self, rank: u64, out: &mut Vec<u8>) -> bool {
        let own = self.by_rank.get_mut(&rank).expect("it has lines");
        let (read, mut count, mut size) = (&mut own.reads[0], 0, 0);
        for &id in own.lines.iter().take(read.lines_left) {
            let text = &mut self.texts[id as usize];
            if text.holders[..] != [(rank, 1)] || out.len() >= OUTPUT_SIZE {
                break;
            }
            out.extend_from_slice(&read.prefix);
            out.extend_from_slice(&text.bytes);
            out.push(b'\n');
            (count, size) = (count + 1, size + text.bytes.len());
            text.clear();
        }
        self.unused.extend(own.lines.drain(..count));
        read.lines_left -= count;
        if own.lines.is_empty() {
            self.by_rank.remove(&rank);
        } else if read.lines_left == 0 {
            own.reads.pop_front();
        }
        (self.copies, self.held, self.text_bytes) =
            (self.copies - count, self.held - size - count, self.text_bytes - size);
        count > 0
    }

    /// Shows a line that is the oldest of some rank, folded with as many other ranks as possible.
    ///
    /// A rank that has the same line further back first shows its earlier lines. `being_gathered` has the lines that
    /// wait for this one, so that two ranks with lines in opposite orders do not wait for each other.
    fn gather_and_show(&mut self, id: TextId, being_gathered: &mut Vec<TextId>, out: &mut Vec<u8>) {
        let count = self.texts[id as usize].holders.len();
        if count > 1 && being_gathered.len() < MOST_RECURSION {
            being_gathered.push(id);
            for at in 0..count {
                let rank = self.texts[id as usize].holders[at].0;
                while let Some(first) = Some(self.by_rank[&rank].lines[0]).filter(|id| !being_gathered.contains(id)) {
                    self.gather_and_show(first, being_gathered, out);
                    if out.len() >= OUTPUT_SIZE {
                        return; // the next `release` goes on from here
                    }
                }
            }
            being_gathered.pop();
        }
        self.show(id, out);
    }

    /// Writes the line once, for all the ranks that have it next.
    fn show(&mut self, id: TextId, out: &mut Vec<u8>) {
        let (text, start) = (&mut self.texts[id as usize], out.len());
        self.sharers.clear();
        text.holders.retain_mut(|(rank, copies)| {
            let own = self.by_rank.get_mut(rank).expect("a holder has lines");
            if own.lines[0] != id {
                return true;
            }
            if self.sharers.is_empty() {
                out.extend_from_slice(&own.reads[0].prefix);
            }
            self.sharers.push(*rank);
            own.lines.pop_front();
            own.reads[0].lines_left -= 1;
            if own.lines.is_empty() {
                self.by_rank.remove(rank);
            } else if own.reads[0].lines_left == 0 {
                own.reads.pop_front();
            }
            *copies -= 1;
            *copies > 0
        });
        if self.sharers.len() > 1 {
            out.truncate(start);
            write_ranges(&self.sharers, out);
        }
        out.extend_from_slice(&text.bytes);
        out.push(b'\n');
        self.copies -= self.sharers.len();
        self.held -= self.sharers.len() * (text.bytes.len() + 1);
        if text.holders.is_empty() {
            self.text_bytes -= text.bytes.len();
            text.clear();
            self.unused.push(id);
        }
    }
}

/// As in `[0-4,6] `.
fn write_ranges(ranks: &[u64], out: &mut Vec<u8>) {
    for (index, run) in ranks.chunk_by(|a, b| a + 1 == *b).enumerate() {
        let opening = if index == 0 { '[' } else { ',' };
        let written = match run {
            [first, .., last] => write!(out, "{opening}{first}-{last}"),
            _ => write!(out, "{opening}{}", run[0]),
        };
        written.expect("a Vec takes any write");
    }
    out.extend_from_slice(b"] ");
}
