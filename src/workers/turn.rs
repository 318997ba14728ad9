//! Writers with one destination take turns, whichever pump they serve, or they would tear lines.
//!
//! Python's writers take the same turns, and so need a lock that one call takes and another gives back.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, Weak};

use crate::sys::{lock, wait_on};

pub const NO_OPEN_LINE: usize = 0;
pub const ABANDONED_LINE: usize = 1;

#[derive(Default)]
struct Line {
    /// The ticket that the next writer to arrive gets.
    next: u64,
    /// The ticket of the writer whose turn it is. It equals `next` while nobody writes.
    served: u64,
}

/// Writers are served in the order of their arrival, so a flood from one cannot starve another.
#[derive(Default)]
pub struct Turn {
    line: Mutex<Line>,
    moved: Condvar,
    /// `rankpump._engine.interface.Turn` describes it. Only the writer whose turn it is changes it.
    pub open_line: AtomicUsize,
    ids_issued: AtomicUsize,
}

pub struct Held<'a>(&'a Turn);

impl Turn {
    pub fn for_destination(destination: String) -> Arc<Self> {
        static TURNS: Mutex<Vec<(String, Weak<Turn>)>> = Mutex::new(Vec::new());
        let mut turns = lock(&TURNS);
        turns.retain(|(_, turn)| turn.strong_count() > 0);
        let mut known = turns.iter().filter(|(name, _)| *name == destination);
        known.find_map(|(_, turn)| turn.upgrade()).unwrap_or_else(|| {
            let turn = Arc::default();
            turns.push((destination, Arc::downgrade(&turn)));
            turn
        })
    }

    /// Gives a number that no other writer to this destination has had.
    pub fn new_writer_id(&self) -> usize {
        ABANDONED_LINE + 1 + self.ids_issued.fetch_add(1, Relaxed)
    }

    /// Joins the line. Returns the ticket to `wait` with, unless the turn has come at once.
    pub fn join(&self) -> Option<u64> {
        let mut line = lock(&self.line);
        let ticket = line.next;
        line.next += 1;
        (ticket != line.served).then_some(ticket)
    }

    pub fn wait(&self, ticket: u64) {
        let mut line = lock(&self.line);
        while line.served != ticket {
            line = wait_on(&self.moved, line, None);
        }
    }

    pub fn pass_on(&self) {
        let mut line = lock(&self.line);
        line.served += 1;
        if line.served != line.next {
            self.moved.notify_all();
        }
    }

    pub fn hold(&self) -> Held<'_> {
        if let Some(ticket) = self.join() {
            self.wait(ticket);
        }
        Held(self)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.pass_on();
    }
}
