//! What the engine's threads share, under one lock that is never held across a read or a write.

use std::io;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::event::{Event, Mishap, Reason};
use crate::queue::batch::Batch;
use crate::queue::{Next, Queue};
use crate::queues::Queues;
use crate::stream::Stream;
use crate::stream::countdown::Countdown;
use crate::stream::pipe::Pipe;
use crate::sys::{self, Poller};

#[derive(Default)]
pub struct State {
    pub streams: FxHashMap<u32, Stream>,
    /// The open streams that have a descriptor.
    pub pipes: FxHashMap<u32, Pipe>,
    pub countdowns: Vec<Countdown>,
    /// The allowance of a `catch_up` that the reader has not begun yet.
    pub catch_up_asked: Option<u64>,
    /// The streams whose last read ended in a CR, which may be half of a CRLF.
    pub after_cr: FxHashSet<u32>,
    pub queues: Queues,
    pub events: Vec<Event>,
    /// The thread that waits for `events`, while it is parked.
    pub listener: Option<Thread>,
    pub listener_woken: bool,
    /// The reader has a new deadline or paused streams to look at.
    pub reader_needed: bool,
    /// Its thread, to cut short a pause in which it lets data gather.
    pub reader: Option<Thread>,
    pub allows_long_pauses: bool,
    pub closed: bool,
    /// Each thread, with a channel that disconnects when it returns. A wait on that can time out; a join cannot.
    pub threads: Vec<(JoinHandle<()>, mpsc::Receiver<()>)>,
}

impl State {
    pub fn end_stream(&mut self, id: u32, reason: Reason, error: Option<io::Error>) {
        if let Some(stream) = self.streams.get_mut(&id).filter(|stream| !stream.ended) {
            stream.finish(&mut self.queues);
            self.events.push(Event::Ended(id, reason, error));
        }
    }

    /// Call it after a stream has got bytes. Says whether the reader has a new deadline for that.
    pub fn note_trailing_cr(&mut self, id: u32) -> bool {
        self.streams[&id].holds_cr_line() && self.after_cr.insert(id)
    }

    pub fn leave_queue(&mut self, id: usize) {
        self.queues[id].users -= 1;
        if self.queues[id].users == 0 {
            self.queues.remove(id);
            self.events.push(Event::Freed(id));
        }
    }

    pub fn fail_queue(&mut self, id: usize, event: Event) {
        self.queues[id].detach(true);
        self.events.push(event);
    }

    pub fn note_mishaps(&mut self, id: usize, mishaps: Vec<Mishap>) {
        if self.queues[id].mishaps.is_empty() {
            self.events.push(Event::Mishaps(id));
        }
        self.queues[id].note_mishaps(mishaps);
    }
}

pub enum Taken {
    Batch(Batch),
    Nothing,
    /// Nothing, and nothing will come.
    Exhausted,
}

pub struct Shared {
    state: Mutex<State>,
    /// Held while waiting for `state`. Without it, under a flood the reader would always get `state` back
    /// before any other thread.
    turnstile: Mutex<()>,
    pub poller: Box<dyn Poller>,
    pub spill_folder: PathBuf,
}

impl Shared {
    pub fn new(poller: Box<dyn Poller>, spill_folder: PathBuf) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), turnstile: Mutex::default(), poller, spill_folder })
    }

    pub fn lock(&self) -> Guard<'_> {
        let _turn = sys::lock(&self.turnstile);
        Guard { shared: self, state: Some(sys::lock(&self.state)), gathering: false }
    }

    /// Starts a thread whose panic becomes an event, so that no waiter is left waiting.
    pub fn spawn(
        self: &Arc<Self>,
        state: &mut State,
        name: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> io::Result<()> {
        let (shared, (alive, returned)) = (self.clone(), mpsc::channel());
        let thread = sys::spawn(name, move || {
            let _alive = alive;
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| work(&shared))) {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
                shared.lock().events.push(Event::Crashed(text.to_owned()));
            }
        })?;
        state.threads.retain(|(earlier, _)| !earlier.is_finished());
        state.threads.push((thread, returned));
        Ok(())
    }

    /// Waits for a queue's next batch. `used` is the last one's buffer; `visit` runs under the lock.
    pub fn take(
        &self,
        id: usize,
        timeout: Option<Duration>,
        mut used: Vec<u8>,
        mut visit: impl FnMut(&mut Queue),
    ) -> Taken {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        loop {
            let mut state = self.lock();
            let queue = &mut state.queues[id];
            visit(queue);
            match queue.pop() {
                Some(Next::OnDisk(extent)) => {
                    drop(state);
                    return extent.load(used).map_or_else(
                        |error| {
                            self.lock().fail_queue(id, Event::WriteFailed(id, 0, error));
                            Taken::Exhausted
                        },
                        Taken::Batch,
                    );
                }
                Some(Next::InMemory(batch)) => {
                    queue.recycle(used);
                    return Taken::Batch(batch);
                }
                None if queue.is_exhausted() => return Taken::Exhausted,
                None => queue.recycle(std::mem::take(&mut used)),
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Taken::Nothing;
            }
            queue.consumer = Some(thread::current());
            drop(state);
            park_until(deadline);
        }
    }
}

pub fn park_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => thread::park_timeout(deadline.saturating_duration_since(Instant::now())),
        None => thread::park(),
    }
}

/// The lock. Releasing it wakes every thread that now has work, so no change can forget to.
pub struct Guard<'a> {
    shared: &'a Shared,
    /// `None` only while the guard is dropped.
    state: Option<MutexGuard<'a, State>>,
    /// More is coming at once: wake a consumer only for a full batch, and the listener not at all.
    pub gathering: bool,
}

impl Deref for Guard<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.state.as_ref().expect("the guard is held")
    }
}

impl DerefMut for Guard<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.state.as_mut().expect("the guard is held")
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let Some(mut held) = self.state.take() else { return };
        let (state, mut sleepers) = (&mut *held, Vec::new());
        state.queues.visit_changed(self.gathering, |id, queue| {
            let has_work = if self.gathering { queue.has_full_batch() } else { queue.is_readable() };
            if has_work || queue.is_exhausted() {
                sleepers.extend(queue.consumer.take());
            }
            if queue.wants_spill() || queue.is_detached() {
                sleepers.extend(queue.spiller.take());
            }
            if std::mem::take(&mut queue.news) {
                state.events.push(Event::Progress(id));
            }
            state.reader_needed |= std::mem::take(&mut queue.relieved);
        });
        if !self.gathering && (!state.events.is_empty() || state.listener_woken) {
            sleepers.extend(state.listener.take());
        }
        let reader_needed = std::mem::take(&mut state.reader_needed);
        sleepers.extend(state.reader.as_ref().filter(|_| reader_needed).cloned());
        // Unlocked first, or each would wake only to wait for the lock.
        drop(held);
        sleepers.iter().for_each(Thread::unpark);
        if reader_needed {
            self.shared.poller.wake();
        }
    }
}
