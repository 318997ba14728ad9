//! Starts threads, and takes locks that a panic may have poisoned.

use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::os;

/// Starts a thread with a small stack that leaves every signal to the host's own threads.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let builder = thread::Builder::new().name(name.to_owned()).stack_size(256 << 10);
    os::with_signals_blocked(|| builder.spawn(work))
}

/// Ignores poisoning: a panic is reported as an event, and the other threads must go on to deliver it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn wait_on<'a, T>(changed: &Condvar, held: MutexGuard<'a, T>, timeout: Option<Duration>) -> MutexGuard<'a, T> {
    match timeout {
        Some(timeout) => changed.wait_timeout(held, timeout).unwrap_or_else(PoisonError::into_inner).0,
        None => changed.wait(held).unwrap_or_else(PoisonError::into_inner),
    }
}
