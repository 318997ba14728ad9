//! Waits for all pipes and exits at once, with epoll or kqueue through mio.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token, Waker};

use super::exit::ExitWatch;
use super::os;
use super::poller::{Poller, Signal, Source};
use super::sync::lock;

/// Pipes have the even tokens and exits the odd ones.
const WAKE: Token = Token(usize::MAX);

struct Handles {
    registry: Arc<Registry>,
    waker: Waker,
    exits: ExitWatch,
}

/// Both fields are `None` once it is closed.
pub struct Readiness {
    poll: Mutex<Option<(Poll, Events)>>,
    handles: Mutex<Option<Arc<Handles>>>,
}

impl Readiness {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let registry = Arc::new(poll.registry().try_clone()?);
        let (waker, exits) = (Waker::new(&registry, WAKE)?, ExitWatch::new(&registry)?);
        Ok(Self {
            poll: Mutex::new(Some((poll, Events::with_capacity(1024)))),
            handles: Mutex::new(Some(Arc::new(Handles { registry, waker, exits }))),
        })
    }

    fn handles(&self) -> io::Result<Arc<Handles>> {
        lock(&self.handles).clone().ok_or_else(|| io::Error::other("the engine is closed"))
    }
}

impl Poller for Readiness {
    fn open(&self, id: u32, file: File) -> io::Result<Arc<dyn Source>> {
        let registry = self.handles()?.registry.clone();
        rustix::io::ioctl_fionbio(&file, true)?;
        registry.register(&mut SourceFd(&file.as_raw_fd()), Token(2 * id as usize), Interest::READABLE)?;
        Ok(Arc::new(Registered {
            file,
            registry,
            #[cfg(target_os = "linux")]
            growth: Default::default(),
        }))
    }

    fn watch(&self, id: u32, pid: u32) -> io::Result<()> {
        self.handles()?.exits.watch(id, pid)
    }

    fn wait(&self, timeout: Option<Duration>, signals: &mut Vec<Signal>) -> io::Result<()> {
        let (Some((poll, events)), Ok(handles)) = (&mut *lock(&self.poll), self.handles()) else {
            return Ok(());
        };
        match poll.poll(events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in events.iter().filter(|event| event.token() != WAKE) {
            let id = (event.token().0 / 2) as u32;
            if event.token().0 % 2 == 1 {
                handles.exits.collect(id, signals)?;
            } else {
                signals.push(Signal::Readable { id, hung_up: event.is_read_closed() || event.is_error() });
            }
        }
        Ok(())
    }

    fn wake(&self) {
        // It fails only once the poller is closed, and then nobody is waiting.
        let _ = self.handles().and_then(|handles| handles.waker.wake());
    }

    fn close(&self) {
        self.wake();
        lock(&self.handles).take();
        lock(&self.poll).take();
    }
}

struct Registered {
    file: File,
    registry: Arc<Registry>,
    #[cfg(target_os = "linux")]
    growth: super::growth::Growth,
}

impl Source for Registered {
    fn read(&self, buffer: &mut [u8], _certain: bool) -> io::Result<usize> {
        os::read(&self.file, buffer)
    }

    fn waiting(&self) -> u64 {
        rustix::io::ioctl_fionread(&self.file).unwrap_or(0)
    }

    /// Only 8 KiB for a user who is past the quota of pipes.
    #[cfg(target_os = "linux")]
    fn capacity(&self) -> usize {
        rustix::pipe::fcntl_getpipe_size(&self.file).unwrap_or(0)
    }

    #[cfg(target_os = "linux")]
    fn fit(&self, capacity: usize, size: usize) -> usize {
        self.growth.fit(&self.file, capacity, size)
    }

    #[cfg(target_os = "macos")]
    fn capacity(&self) -> usize {
        use std::os::unix::fs::FileTypeExt;
        if self.file.metadata().is_ok_and(|status| status.file_type().is_fifo()) { 16 << 10 } else { 0 }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // Closing alone leaves it registered while a forked child has a copy.
        let _ = self.registry.deregister(&mut SourceFd(&self.file.as_raw_fd()));
    }
}
