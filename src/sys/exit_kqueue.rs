//! Exits on macOS: mio has no process filter, so a second kqueue holds them, and mio waits on that.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::without_provenance_mut;
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::event::kqueue::{Event, EventFilter, EventFlags, ProcessEvents, kevent, kqueue};
use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::process::Pid;

use super::poller::Signal;

pub struct ExitWatch {
    kqueue: OwnedFd,
}

impl ExitWatch {
    pub fn new(registry: &Arc<Registry>) -> io::Result<Self> {
        let kqueue = kqueue()?;
        fcntl_setfd(&kqueue, FdFlags::CLOEXEC)?;
        registry.register(&mut SourceFd(&kqueue.as_raw_fd()), Token(1), Interest::READABLE)?;
        Ok(Self { kqueue })
    }

    /// Fails with ESRCH for a process that has exited already; the facade then polls it.
    pub fn watch(&self, id: u32, pid: u32) -> io::Result<()> {
        let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidInput)?;
        let filter = EventFilter::Proc { pid, flags: ProcessEvents::EXIT };
        let flags = EventFlags::ADD | EventFlags::ONESHOT;
        let change = [Event::new(filter, flags, without_provenance_mut(id as usize))];
        let no_events: &mut [Event] = &mut [];
        // SAFETY: the change names a process, so there is no descriptor that must outlive it.
        unsafe { kevent(&self.kqueue, &change, no_events, Some(Duration::ZERO)) }?;
        Ok(())
    }

    pub fn collect(&self, _id: u32, signals: &mut Vec<Signal>) -> io::Result<()> {
        // Until it is empty, because the outer kqueue reports edges.
        loop {
            let count = retry_on_intr(|| {
                let mut room = [MaybeUninit::<Event>::uninit(); 64];
                // SAFETY: this kqueue holds process filters only, and no descriptor.
                let (exits, _) = unsafe { kevent(&self.kqueue, &[], &mut room, Some(Duration::ZERO)) }?;
                signals.extend(exits.iter().map(|exit| Signal::Exited(exit.udata().addr() as u32)));
                Ok(exits.len())
            })?;
            if count == 0 {
                return Ok(());
            }
        }
    }
}
