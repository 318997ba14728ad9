//! Everything that depends on the platform, and all `unsafe` code.
//!
//! | Supplies | Linux | macOS | Windows |
//! |---|---|---|---|
//! | `Poller` and `Source` | `readiness`, or `threads` | the same | `threads` |
//! | `ExitWatch` | `exit_pidfd` | `exit_kqueue` | `exit_wait` |
//! | `BlockingPipe` and the functions exported below | `unix` | `unix` | `windows` |

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

#[cfg_attr(target_os = "linux", path = "exit_pidfd.rs")]
#[cfg_attr(target_os = "macos", path = "exit_kqueue.rs")]
#[cfg_attr(windows, path = "exit_wait.rs")]
mod exit;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
#[cfg(unix)]
mod readiness;
mod scan;
mod threads;

#[cfg(feature = "python")]
pub use os::adopt;
pub use os::{close, time_of_day, wait_writable};
pub use scan::replace_newlines;

/// What a pipe holds by default on Linux.
pub const READ_SIZE: usize = 64 << 10;

pub enum Signal {
    /// An edge: it does not come again until something new happens to the pipe.
    Readable {
        id: u32,
        hung_up: bool,
    },
    Exited(u32),
}

pub trait Poller: Send + Sync {
    fn open(&self, id: u32, file: File) -> io::Result<Arc<dyn Source>>;
    /// Signals the exit of a process, without reaping it.
    fn watch(&self, id: u32, pid: u32) -> io::Result<()>;
    /// Appends signals in the order in which they happened. It may return with none.
    fn wait(&self, timeout: Option<Duration>, signals: &mut Vec<Signal>) -> io::Result<()>;
    fn wake(&self);
    /// Frees the poller's descriptors. The engine lives on, for as long as a queue may be read.
    fn close(&self);
}

/// One pipe. Dropping it closes it.
pub trait Source: Send + Sync {
    /// Never waits for data. With `certain`, `WouldBlock` means that the pipe is empty; without,
    /// only that a signal will come.
    fn read(&self, buffer: &mut [u8], certain: bool) -> io::Result<usize>;
    /// How many bytes are in the pipe, where that can be known.
    fn waiting(&self) -> u64;
    /// How much can gather in it, and then be had by one read. Zero for terminals and sockets.
    fn capacity(&self) -> usize;
}

#[cfg_attr(windows, expect(unused_variables))]
pub fn poller(thread_reader: bool) -> io::Result<Box<dyn Poller>> {
    #[cfg(unix)]
    if !thread_reader {
        return Ok(Box::new(readiness::Readiness::new()?));
    }
    Ok(Box::new(threads::Threads::default()))
}

/// Starts a thread with a small stack that leaves every signal to the host's own threads.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let builder = thread::Builder::new().name(name.to_owned()).stack_size(256 << 10);
    os::with_signals_blocked(|| builder.spawn(work))
}

/// A panic is reported as an event, so the other threads go on in order to deliver it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
