//! The one thread that reads every pipe: one read for each ready pipe in turn, so none can starve.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::gathering::Gathering;
use super::spiller;
use crate::event::{Event, Reason};
use crate::queue::Queue;
use crate::shared::{Guard, Shared, State};
use crate::stream::moment::Moment;
use crate::stream::pipe::{Listing, Pipe};
use crate::sys::{LARGEST_READ, READ_SIZE, Signal};

/// How long a pipe may be presumed empty, without a new event, before a read makes sure.
const RECHECK_AFTER: Duration = Duration::from_millis(25);
/// How long a stream must be silent after a CR before that is no longer taken for the first half of a CRLF.
const CR_WAIT: Duration = Duration::from_millis(50);

struct Reader<'a> {
    shared: &'a Arc<Shared>,
    buffer: Vec<u8>,
    ready: VecDeque<u32>,
    paused: Vec<u32>,
    /// The pipes whose `listed_for_recheck` is set. Every pipe that is `presumed_empty` is among them.
    unchecked: Vec<u32>,
    next_recheck: Option<Instant>,
    gathering: Gathering,
    /// The pipes that a `catch_up` still waits for, each with the most bytes that it may have held at the call.
    behind: FxHashMap<u32, u64>,
    is_catching_up: bool,
}

pub fn run(shared: &Arc<Shared>) {
    let mut reader = Reader {
        shared,
        buffer: vec![0; LARGEST_READ],
        ready: VecDeque::new(),
        paused: Vec::new(),
        unchecked: Vec::new(),
        next_recheck: None,
        gathering: Gathering::new(),
        behind: FxHashMap::default(),
        is_catching_up: false,
    };
    let (mut signals, mut deadline) = (Vec::new(), None::<Instant>);
    shared.lock().reader = Some(std::thread::current());
    loop {
        let wait_began = Instant::now();
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(wait_began));
        shared.poller.wait(timeout, &mut signals).expect("cannot wait for the pipes");
        let (mut state, now) = (shared.lock(), Instant::now());
        if state.closed {
            return;
        }
        reader.collect_ready(&mut state, signals.drain(..), now);
        for _ in 0..reader.ready.len() {
            state = reader.serve_next(state);
        }
        let has_caught_up = reader.behind.is_empty() && std::mem::take(&mut reader.is_catching_up);
        state.events.extend(has_caught_up.then_some(Event::CaughtUp));
        let next_cr_check = deliver_cr_lines(&mut state, wait_began, has_caught_up);
        deadline = reader.check_timers(&mut state).into_iter().chain(next_cr_check).min();
        let pause = reader.gathering.end_turn(now, state.allows_long_pauses);
        drop(state);
        if let Some(pause) = pause.filter(|_| reader.ready.is_empty()) {
            std::thread::park_timeout(pause.saturating_sub(now.elapsed()));
        }
    }
}

impl<'a> Reader<'a> {
    fn collect_ready(&mut self, state: &mut State, signals: impl Iterator<Item = Signal>, now: Instant) {
        let mut overdue = Vec::new();
        for countdown in state.countdowns.extract_if(.., |countdown| countdown.has_run_out(now)) {
            for id in countdown.pipes {
                if let Some(pipe) = state.pipes.get_mut(&id) {
                    pipe.overdue = Some(countdown.reason);
                    overdue.push(id);
                }
            }
        }
        // Paused pipes go first, oldest first, so that room in a full queue is shared in turn.
        let served_last = std::mem::take(&mut self.ready);
        self.paused.retain(|id| {
            let Some(pipe) = state.pipes.get_mut(id) else { return false };
            let stays = state.streams[id].is_paused(&state.queues) && !pipe.is_spent();
            if !stays {
                pipe.listing = Listing::Ready;
                self.ready.push_back(*id);
            }
            stays
        });
        for signal in signals {
            match signal {
                Signal::Exited(id) => state.events.push(Event::Exited(id)),
                Signal::Readable { id, hung_up } => {
                    if let Some(pipe) = state.pipes.get_mut(&id) {
                        pipe.hung_up |= hung_up;
                        pipe.presumed_empty = None;
                        enlist(&mut self.ready, id, pipe);
                    }
                }
            }
        }
        for id in overdue {
            enlist(&mut self.ready, id, state.pipes.get_mut(&id).expect("it was there above"));
        }
        if let Some(allowance) = state.catch_up_asked.take() {
            self.is_catching_up = true;
            for (&id, pipe) in &mut state.pipes {
                self.behind.insert(id, allowance + pipe.source.waiting());
                enlist(&mut self.ready, id, pipe);
            }
        }
        if self.next_recheck.take_if(|due| now >= *due).is_some() {
            self.unchecked.retain(|id| {
                let Some(pipe) = state.pipes.get_mut(id) else { return false };
                let is_due = pipe.presumed_empty.is_some_and(|since| now >= since + RECHECK_AFTER);
                if is_due {
                    enlist(&mut self.ready, *id, pipe);
                }
                pipe.listed_for_recheck = pipe.presumed_empty.is_some() && !is_due;
                pipe.listed_for_recheck
            });
        }
        self.ready.extend(served_last);
    }

    fn serve_next(&mut self, mut guard: Guard<'a>) -> Guard<'a> {
        let state = &mut *guard;
        let Some(id) = self.ready.pop_front() else { return guard };
        let Some(pipe) = state.pipes.get_mut(&id) else { return guard };
        if pipe.is_spent() {
            return self.end(guard, id, None, None);
        }
        if state.streams[&id].is_paused(&state.queues) {
            pipe.listing = Listing::Paused;
            self.paused.push(id);
            return guard;
        }
        let (source, overdue) = (pipe.source.clone(), pipe.overdue.is_some());
        let (capacity, wanted) = (pipe.capacity, pipe.capacity.clamp(READ_SIZE, LARGEST_READ));
        guard.gathering = true;
        drop(guard);
        let outcome = source.read(&mut self.buffer[..wanted], overdue || self.behind.contains_key(&id));
        let new_capacity =
            outcome.as_ref().ok().filter(|&&size| size > 0).map_or(capacity, |&size| source.fit(capacity, size));
        drop(source);
        let mut guard = self.shared.lock();
        match outcome {
            Ok(0) => return self.end(guard, id, Some(Reason::Eof), None),
            Ok(size) => self.accept(&mut guard, id, size, size == wanted, new_capacity),
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => self.ready.push_back(id),
                ErrorKind::WouldBlock if overdue => return self.end(guard, id, None, None),
                ErrorKind::WouldBlock => {
                    let pipe = guard.pipes.get_mut(&id).expect("only the reader removes a pipe");
                    (pipe.listing, pipe.presumed_empty) = (Listing::Idle, None);
                    self.behind.remove(&id);
                }
                _ => return self.end(guard, id, Some(Reason::Error), Some(error)),
            },
        }
        guard
    }

    fn accept(&mut self, state: &mut State, id: u32, size: usize, is_full: bool, new_capacity: usize) {
        let now = Moment::now();
        let stream = state.streams.get_mut(&id).expect("an open pipe has a stream");
        stream.push(&self.buffer[..size], now, &mut state.queues);
        state.note_trailing_cr(id);
        let pipe = state.pipes.get_mut(&id).expect("only the reader removes a pipe");
        self.gathering.note_read(size, std::mem::replace(&mut pipe.capacity, new_capacity).min(LARGEST_READ));
        pipe.allowance = pipe.allowance.saturating_sub(size as u64);
        pipe.short_reads_lie |= pipe.presumed_empty.take().is_some();
        let owed = self.behind.remove(&id).map_or(0, |owed| owed.saturating_sub(size as u64));
        if owed > 0 {
            self.behind.insert(id, owed);
        }
        if is_full || pipe.hung_up || pipe.short_reads_lie || pipe.overdue.is_some() || owed > 0 {
            self.ready.push_back(id);
        } else {
            (pipe.listing, pipe.presumed_empty) = (Listing::Idle, Some(now.instant));
            if !std::mem::replace(&mut pipe.listed_for_recheck, true) {
                self.unchecked.push(id);
            }
        }
    }

    /// Without a `reason`, the stream ends for that of its countdown.
    fn end(&mut self, mut guard: Guard<'a>, id: u32, reason: Option<Reason>, error: Option<io::Error>) -> Guard<'a> {
        self.behind.remove(&id);
        let pipe = guard.pipes.remove(&id).expect("only the reader removes a pipe");
        let reason = reason.or(pipe.overdue);
        guard.gathering = true;
        drop(guard);
        // Closed before the facade hears of it, and outside the lock: this may wait for a thread.
        drop(pipe);
        let mut guard = self.shared.lock();
        guard.end_stream(id, reason.unwrap_or(Reason::Closed), error);
        guard
    }

    /// Starts what is due in the queues, and says when the next turn is needed at the latest.
    fn check_timers(&mut self, state: &mut State) -> Option<Instant> {
        let (now, mut deadline) = (Instant::now(), None::<Instant>);
        let mut note = |due: Option<Instant>| deadline = due.into_iter().chain(deadline).min();
        for id in state.queues.ids_where(Queue::is_full) {
            note(state.queues[id].check_patience(now));
            if state.queues[id].wants_spill() && !state.queues[id].spiller_started {
                match self.shared.spawn(state, "rankpump-spill", move |shared| spiller::run(shared, id)) {
                    Ok(()) => {
                        state.queues[id].spiller_started = true;
                        state.queues[id].users += 1;
                    }
                    Err(error) => {
                        state.queues[id].fail_spill();
                        state.events.push(Event::SpillFailed(id, error));
                    }
                }
            }
        }
        if !self.unchecked.is_empty() {
            note(Some(*self.next_recheck.get_or_insert(now + RECHECK_AFTER)));
        }
        state.countdowns.retain_mut(|countdown| {
            note(countdown.restart(&state.pipes, now));
            !countdown.pipes.is_empty()
        });
        note((!self.ready.is_empty()).then_some(now));
        deadline
    }
}

/// Delivers each line that ends in CR, if its stream was silent for long enough by `checked_at`, or if `is_urgent`.
/// Returns when to look again.
fn deliver_cr_lines(state: &mut State, checked_at: Instant, is_urgent: bool) -> Option<Instant> {
    let mut next = None;
    state.after_cr.retain(|id| {
        let Some(stream) = state.streams.get_mut(id).filter(|stream| stream.holds_cr_line()) else {
            return false;
        };
        let may_have_more =
            stream.is_paused(&state.queues) || state.pipes.get(id).is_some_and(|pipe| pipe.listing != Listing::Idle);
        let due = if may_have_more { checked_at } else { stream.last_read } + CR_WAIT;
        let must_wait = may_have_more || (checked_at < due && !is_urgent);
        if must_wait {
            next = next.into_iter().chain([due]).min();
        } else {
            stream.deliver_cr_line(&mut state.queues);
        }
        must_wait
    });
    next
}

fn enlist(ready: &mut VecDeque<u32>, id: u32, pipe: &mut Pipe) {
    if pipe.listing == Listing::Idle {
        pipe.listing = Listing::Ready;
        ready.push_back(id);
    }
}
