//! Makes blocking pipes look like ready ones, with a thread each: Windows cannot wait on its pipes.
//!
//! A thread reads one chunk ahead and then waits until the reader has taken it, so a paused stream
//! pushes back on its rank just as it does with mio.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use super::mailbox::Mailbox;
use super::os::BlockingPipe;
use super::poller::{Poller, READ_SIZE, Signal, Source};
use super::sync::{lock, spawn, wait_on};

/// A cancel that comes between two reads is lost, so it is repeated until the thread confirms.
const CANCEL_AGAIN: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Threads {
    mailbox: Arc<Mailbox>,
    #[cfg(windows)]
    exits: Mutex<std::collections::HashMap<u32, super::exit::ExitWatch>>,
}

impl Poller for Threads {
    fn open(&self, id: u32, file: File) -> io::Result<Arc<dyn Source>> {
        let slot = Slot { phase: Phase::Reading, wanted_back: false, buffer: Vec::new() };
        let relay = Relay { pipe: BlockingPipe::new(file)?, slot: Mutex::new(slot), changed: Condvar::new() };
        let (relay, mailbox) = (Arc::new(relay), self.mailbox.clone());
        let thread = spawn("rankpump-pipe", {
            let relay = relay.clone();
            move || relay.run(id, &mailbox)
        })?;
        Ok(Arc::new(Relayed { relay, thread: Some(thread) }))
    }

    #[cfg(windows)]
    fn watch(&self, id: u32, pid: u32) -> io::Result<()> {
        let mut exits = lock(&self.exits);
        exits.insert(id, super::exit::ExitWatch::new(id, pid, self.mailbox.clone())?);
        Ok(())
    }

    /// On Unix only the tests use this poller. Refusing here makes them cover the facade's polling for exits.
    #[cfg(unix)]
    fn watch(&self, _id: u32, _pid: u32) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn wait(&self, timeout: Option<Duration>, signals: &mut Vec<Signal>) -> io::Result<()> {
        self.mailbox.collect(timeout, signals);
        #[cfg(windows)]
        for signal in signals {
            if let Signal::Exited(id) = signal {
                lock(&self.exits).remove(id);
            }
        }
        Ok(())
    }

    fn wake(&self) {
        self.mailbox.wake();
    }

    fn close(&self) {
        #[cfg(windows)]
        lock(&self.exits).clear();
    }
}

enum Phase {
    /// The thread is in a read, or about to be.
    Reading,
    /// The thread waits, and the buffer holds the outcome of its read.
    Holding(io::Result<usize>),
    /// The thread waits, with nothing.
    Parked,
    Closed,
}

struct Slot {
    phase: Phase,
    /// The thread is to leave `Reading` even with nothing to show.
    wanted_back: bool,
    buffer: Vec<u8>,
}

struct Relay {
    pipe: BlockingPipe,
    slot: Mutex<Slot>,
    changed: Condvar,
}

impl Relay {
    fn run(&self, id: u32, mailbox: &Mailbox) {
        let mut slot = lock(&self.slot);
        slot.buffer = vec![0; READ_SIZE];
        loop {
            match slot.phase {
                Phase::Closed => return,
                Phase::Reading if slot.wanted_back => {
                    slot.phase = Phase::Parked;
                    self.changed.notify_all();
                }
                Phase::Reading => {
                    let mut buffer = std::mem::take(&mut slot.buffer);
                    drop(slot);
                    let outcome = self.pipe.read(&mut buffer);
                    slot = lock(&self.slot);
                    slot.buffer = buffer;
                    if !matches!(&outcome, Err(error) if error.kind() == ErrorKind::Interrupted) {
                        slot.phase = Phase::Holding(outcome);
                        self.changed.notify_all();
                        mailbox.post(Signal::Readable { id, hung_up: false });
                    }
                }
                Phase::Holding(_) | Phase::Parked => slot = wait_on(&self.changed, slot, None),
            }
        }
    }

    /// Returns once the thread is not reading.
    fn recall<'a>(&self, mut slot: MutexGuard<'a, Slot>) -> MutexGuard<'a, Slot> {
        slot.wanted_back = true;
        while matches!(slot.phase, Phase::Reading) {
            self.pipe.cancel();
            slot = wait_on(&self.changed, slot, Some(CANCEL_AGAIN));
        }
        slot.wanted_back = false;
        slot
    }
}

struct Relayed {
    relay: Arc<Relay>,
    thread: Option<JoinHandle<()>>,
}

impl Source for Relayed {
    fn read(&self, buffer: &mut [u8], certain: bool) -> io::Result<usize> {
        let mut slot = lock(&self.relay.slot);
        if certain {
            slot = self.relay.recall(slot);
        }
        let outcome = match std::mem::replace(&mut slot.phase, Phase::Reading) {
            Phase::Holding(outcome) => outcome.inspect(|&n| buffer[..n].copy_from_slice(&slot.buffer[..n])),
            Phase::Parked => self.relay.pipe.read_if_ready(buffer),
            Phase::Reading | Phase::Closed => return Err(ErrorKind::WouldBlock.into()),
        };
        self.relay.changed.notify_all();
        outcome
    }

    /// Asking a pipe while another thread reads it can block, and the allowance covers its size.
    fn waiting(&self) -> u64 {
        READ_SIZE as u64
    }

    fn capacity(&self) -> usize {
        0
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        self.relay.recall(lock(&self.relay.slot)).phase = Phase::Closed;
        self.relay.changed.notify_all();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
