//! What the engine reports to the Python facade.

use std::io;

/// Why reading a stream ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Eof,
    Grace,
    Closed,
    Missing,
    Gap,
    Error,
}

/// What has befallen a file of a writer that keeps trying. `rankpump._engine.interface.Mishap` has the details.
#[derive(Debug)]
pub enum Mishap {
    Refused { tag: u32, offset: u64, size: u64, error: io::Error },
    Emptied { tag: u32, offset: u64, position: u64 },
}

#[derive(Debug)]
pub enum Event {
    /// The process that is watched under this number has exited.
    Exited(u32),
    /// This stream has ended.
    Ended(u32, Reason, Option<io::Error>),
    /// All that the pipes held at the call of `catch_up` has been read.
    CaughtUp,
    /// Something that the facade asked about has changed in this queue.
    Progress(usize),
    /// This queue's writer could not write to the file with this tag.
    WriteFailed(usize, u32, io::Error),
    /// This queue has mishaps to take.
    Mishaps(usize),
    /// This queue's backlog could not go to disk.
    SpillFailed(usize, io::Error),
    /// This queue is gone, and its files are closed.
    Freed(usize),
    /// One of the engine's threads has panicked, with this message.
    Crashed(String),
}
