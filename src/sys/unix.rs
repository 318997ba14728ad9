//! The system calls of Linux and macOS.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::Errno;

#[cfg(feature = "python")]
pub fn adopt(descriptor: i64) -> File {
    // SAFETY: the facade hands over an open descriptor, and never uses it again.
    unsafe { std::os::fd::FromRawFd::from_raw_fd(descriptor as i32) }
}

/// NFS reports a full disk or quota as late as this, and dropping a `File` would hide it.
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is ours, and is not used again whatever the outcome.
    Ok(unsafe { rustix::io::try_close(file.into_raw_fd()) }?)
}

pub fn read(mut file: &File, buffer: &mut [u8]) -> io::Result<usize> {
    match file.read(buffer) {
        // This is how Linux says that a pseudo-terminal's other side has closed.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => Ok(0),
        outcome => outcome,
    }
}

/// Whether a write returns only when a reader has made room for all of it.
pub fn blocks_on_reader(mut file: &File) -> bool {
    let blocks = fcntl_getfl(file).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK));
    // Not by `fstat`, which makes NFS send all that has been written. macOS can seek on a terminal.
    blocks && (file.stream_position().is_err() || file.is_terminal())
}

pub fn wait_writable(file: &File, timeout: Duration) {
    let mut asked = [PollFd::new(file, PollFlags::OUT)];
    let failed = poll(&mut asked, timeout.try_into().ok().as_ref()).is_err();
    // macOS cannot poll a terminal, and says so at once.
    if failed || asked[0].revents().contains(PollFlags::NVAL) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A thread started in here inherits the mask. It then cannot take a Ctrl-C that should interrupt
/// Python, and its writes fail with an error in place of SIGPIPE, SIGXFSZ or SIGTTOU.
pub fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` fills `all` before it is read, and `pthread_sigmask` fills `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
    }
    let outcome = action();
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut()) };
    outcome
}

/// A pipe with reads that block and can be cancelled, as on Windows.
pub struct BlockingPipe {
    file: File,
    cancels: (UnixStream, UnixStream),
}

impl BlockingPipe {
    pub fn new(file: File) -> io::Result<Self> {
        let cancels = UnixStream::pair()?;
        cancels.1.set_nonblocking(true)?;
        rustix::io::ioctl_fionbio(&file, true)?;
        Ok(Self { file, cancels })
    }

    /// Fails with `Interrupted` when it is cancelled.
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut asked = [PollFd::new(&self.file, PollFlags::IN), PollFd::new(&self.cancels.0, PollFlags::IN)];
        poll(&mut asked, None)?;
        if !asked[1].revents().is_empty() {
            (&self.cancels.0).read_exact(&mut [0])?;
            return Err(ErrorKind::Interrupted.into());
        }
        match self.read_if_ready(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ErrorKind::Interrupted.into()),
            outcome => outcome,
        }
    }

    pub fn read_if_ready(&self, buffer: &mut [u8]) -> io::Result<usize> {
        read(&self.file, buffer)
    }

    pub fn cancel(&self) {
        // It fails only when earlier cancels are still waiting.
        let _ = (&self.cancels.1).write(&[0]);
    }
}
