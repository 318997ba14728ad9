//! What the reader needs of a platform: to wait for many pipes and exits at once, and to read a pipe.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// What a pipe holds by default on Linux.
pub const READ_SIZE: usize = 64 << 10;
/// What a pipe is enlarged to while it floods.
pub const LARGEST_READ: usize = 256 << 10;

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
    /// May enlarge or shrink the pipe, after a read of `size` bytes. Returns its capacity from now on.
    fn fit(&self, capacity: usize, _size: usize) -> usize {
        capacity
    }
}
