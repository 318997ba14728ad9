//! Exits on Linux: a pidfd becomes readable when its process has exited.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::poller::Signal;
use super::sync::lock;

pub struct ExitWatch {
    registry: Arc<Registry>,
    pidfds: Mutex<HashMap<u32, OwnedFd>>,
}

impl ExitWatch {
    pub fn new(registry: &Arc<Registry>) -> io::Result<Self> {
        Ok(Self { registry: registry.clone(), pidfds: Mutex::default() })
    }

    pub fn watch(&self, id: u32, pid: u32) -> io::Result<()> {
        let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidInput)?;
        let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
        // Locked first: the event can come before `register` returns.
        let mut pidfds = lock(&self.pidfds);
        let token = Token(2 * id as usize + 1);
        self.registry.register(&mut SourceFd(&pidfd.as_raw_fd()), token, Interest::READABLE)?;
        pidfds.insert(id, pidfd);
        Ok(())
    }

    pub fn collect(&self, id: u32, signals: &mut Vec<Signal>) -> io::Result<()> {
        let Some(pidfd) = lock(&self.pidfds).remove(&id) else { return Ok(()) };
        signals.push(Signal::Exited(id));
        self.registry.deregister(&mut SourceFd(&pidfd.as_raw_fd()))
    }
}
