//! Four descriptors of the null device, which one start at a time uses for a child's ends of its pipes.
//!
//! Opened before the first rank's pipes, they have low numbers, so the kernel need not copy all our descriptors.

use std::fs::File;
use std::sync::Mutex;

use super::sync::lock;

/// The list is empty before the first start, and `None` after the close.
pub struct Spare(Mutex<Option<Vec<File>>>);

impl Default for Spare {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl Spare {
    /// Waits for a start that is under way. No later one begins.
    pub fn close(&self) {
        lock(&self.0).take();
    }

    #[cfg(target_os = "linux")]
    pub fn lend<T>(&self, start: impl FnOnce([i32; 4]) -> std::io::Result<T>) -> std::io::Result<T> {
        let mut held = lock(&self.0);
        let files = held.as_mut().ok_or_else(|| std::io::Error::other("the engine is closed"))?;
        if files.is_empty() {
            // A copy is always above 2, even if our stdin, stdout or stderr is closed.
            let null = File::options().read(true).write(true).open("/dev/null")?;
            *files = (0..4).map(|_| null.try_clone()).collect::<Result<_, _>>()?;
        }
        start(std::array::from_fn(|at| std::os::fd::AsRawFd::as_raw_fd(&files[at])))
    }
}
