//! Makes a rank's pipes and environment on Linux, and starts it.

use std::ffi::{CString, OsString, c_char, c_int};
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;

use rustix::pipe::{PipeFlags, pipe_with};

use super::child::{self, Child};

pub type Variables = Vec<(OsString, OsString)>;

/// What a process gets as its stdin.
#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Null,
    Pipe,
    Inherited,
}

/// What all the ranks of a job have in common.
pub struct Spawner {
    /// Each name, with its whole `NAME=value`. Without any, a process gets our own environment as it is.
    variables: Option<Vec<(OsString, CString)>>,
    cwd: Option<CString>,
    merges_stderr: bool,
    to_close: Vec<c_int>,
    /// Descriptors with low numbers. They hold a child's ends of its pipes while it starts, and otherwise `null`.
    slots: [c_int; 3],
    null: c_int,
    watchdog: Option<c_int>,
}

/// Collects a child's wait status if it has exited. It never waits.
pub fn reap(pid: c_int) -> io::Result<Option<c_int>> {
    let mut status = 0;
    // SAFETY: it writes only to `status`.
    let reaped = unsafe { libc::waitpid(pid, &mut status, libc::WNOHANG) };
    child::check(reaped).map(|()| (reaped != 0).then_some(status))
}

/// Lists the descriptors that our own parent left open. A rank's daemon that got one could keep a pipeline from ending.
/// The list is empty where a rank can close them all without one.
fn inheritable_descriptors() -> Vec<c_int> {
    if *child::HAS_CLOSE_RANGE {
        return Vec::new();
    }
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // SAFETY: this only reads a descriptor's flags, and gives -1 for one that is not open.
    numbers.filter(|&number| number > 2 && unsafe { libc::fcntl(number, libc::F_GETFD) } == 0).collect()
}

/// A process, and our ends of its pipes.
pub struct Started {
    pub pid: u32,
    pub stdout: OwnedFd,
    pub stderr: Option<OwnedFd>,
    pub stdin: Option<OwnedFd>,
}

impl Spawner {
    /// `spare` is four descriptors of the null device, above 2. The caller keeps them open, and does not use them.
    pub fn new(
        variables: Option<Variables>,
        cwd: Option<OsString>,
        merges_stderr: bool,
        [null, slots @ ..]: [c_int; 4],
        watchdog: Option<c_int>,
    ) -> io::Result<Self> {
        let to_close = inheritable_descriptors();
        let cwd = cwd.map(|cwd| CString::new(cwd.as_bytes())).transpose()?;
        Ok(Self {
            variables: variables.map(assignments).transpose()?,
            cwd,
            merges_stderr,
            to_close,
            slots,
            null,
            watchdog,
        })
    }

    /// The error is `Unsupported` where the system refuses this way to start a process.
    pub fn spawn(&self, program: OsString, args: Vec<OsString>, own: Variables, input: Input) -> io::Result<Started> {
        let program = CString::new(program.as_bytes())?;
        let args = args.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let own = assignments(own)?;
        let inherited = self.variables.iter().flatten().filter(|(name, _)| own.iter().all(|(other, _)| other != name));
        let (argv, envp) = (pointers(args.iter()), pointers(inherited.chain(&own).map(|(_, whole)| whole)));

        let new_pipe = || pipe_with(PipeFlags::CLOEXEC);
        let stdout = new_pipe()?;
        let stderr = (!self.merges_stderr).then(new_pipe).transpose()?;
        let stdin = (input == Input::Pipe).then(new_pipe).transpose()?;
        let without_pipe = if input == Input::Inherited { libc::STDIN_FILENO } else { self.null };
        let its_stdin = stdin.as_ref().map_or(without_pipe, |ends| ends.0.as_raw_fd());
        let its_ends = [its_stdin, stdout.1.as_raw_fd(), stderr.as_ref().unwrap_or(&stdout).1.as_raw_fd()];
        let (cwd, to_close, watchdog) = (self.cwd.as_deref(), &self.to_close, self.watchdog);
        let envp = self.variables.is_some().then_some(&envp[..]);
        let child = Child { program: &program, argv: &argv, envp, cwd, stdio: self.slots, to_close, watchdog };
        let pid = self.fill_slots(its_ends).and_then(|()| child::start(&child));
        self.fill_slots([self.null; 3]).expect("the slots and the null device are open");
        Ok(Started { pid: pid?, stdout: stdout.0, stderr: stderr.map(|ends| ends.0), stdin: stdin.map(|ends| ends.1) })
    }

    fn fill_slots(&self, with: [c_int; 3]) -> io::Result<()> {
        // SAFETY: nothing else uses the slots.
        let fill = |(from, slot)| child::check(unsafe { libc::dup3(from, slot, libc::O_CLOEXEC) });
        with.into_iter().zip(self.slots).try_for_each(fill)
    }
}

fn assignments(variables: Variables) -> io::Result<Vec<(OsString, CString)>> {
    let assign = |(name, value): (OsString, OsString)| {
        let whole = CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?;
        Ok((name, whole))
    };
    variables.into_iter().map(assign).collect()
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CString>) -> Vec<*const c_char> {
    strings.map(|string| string.as_ptr()).chain([null()]).collect()
}
