//! Everything that depends on the platform, and all `unsafe` code.
//!
//! | Supplies | Linux | macOS | Windows |
//! |---|---|---|---|
//! | `Poller` and `Source` | `readiness`, or `threads` | the same | `threads` |
//! | `ExitWatch` | `exit_pidfd` | `exit_kqueue` | `exit_wait` |
//! | `BlockingPipe` and the functions exported below | `unix` | `unix` | `windows` |
//! | Larger pipes, and starting ranks | `growth`, `spawn`, `child`, `spare` | | |

use std::io;

#[cfg(all(target_os = "linux", feature = "python"))]
mod child;
#[cfg_attr(target_os = "linux", path = "exit_pidfd.rs")]
#[cfg_attr(target_os = "macos", path = "exit_kqueue.rs")]
#[cfg_attr(windows, path = "exit_wait.rs")]
mod exit;
#[cfg(target_os = "linux")]
mod growth;
mod local_time;
mod mailbox;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod poller;
#[cfg(unix)]
mod readiness;
mod scan;
#[cfg(feature = "python")]
pub mod spare;
#[cfg(all(target_os = "linux", feature = "python"))]
pub mod spawn;
mod sync;
mod threads;

pub use local_time::format_time;
#[cfg(feature = "python")]
pub use os::adopt;
pub use os::{blocks_on_reader, close, wait_writable};
pub use poller::{LARGEST_READ, Poller, READ_SIZE, Signal, Source};
pub use scan::replace_newlines;
pub use sync::{lock, spawn, wait_on};

#[cfg_attr(windows, expect(unused_variables))]
pub fn new_poller(thread_reader: bool) -> io::Result<Box<dyn Poller>> {
    #[cfg(unix)]
    if !thread_reader {
        return Ok(Box::new(readiness::Readiness::new()?));
    }
    Ok(Box::new(threads::Threads::default()))
}
