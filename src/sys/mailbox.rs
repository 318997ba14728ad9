//! Carries signals to the reader from the threads that wait for single pipes and processes.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use super::poller::Signal;
use super::sync::{lock, wait_on};

#[derive(Default)]
struct Contents {
    signals: Vec<Signal>,
    is_woken: bool,
}

#[derive(Default)]
pub struct Mailbox {
    contents: Mutex<Contents>,
    filled: Condvar,
}

impl Mailbox {
    pub fn post(&self, signal: Signal) {
        lock(&self.contents).signals.push(signal);
        self.filled.notify_one();
    }

    /// Makes the present or the next `collect` return, even with no signal.
    pub fn wake(&self) {
        lock(&self.contents).is_woken = true;
        self.filled.notify_one();
    }

    /// Waits for signals, and moves them to the end of `signals`.
    pub fn collect(&self, timeout: Option<Duration>, signals: &mut Vec<Signal>) {
        let mut contents = lock(&self.contents);
        if contents.signals.is_empty() && !contents.is_woken {
            contents = wait_on(&self.filled, contents, timeout);
        }
        contents.is_woken = false;
        signals.append(&mut contents.signals);
    }
}
