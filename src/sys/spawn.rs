//! Starts a rank on Linux, by `posix_spawn`. `std::process` would have to fork to give it a session of its own.

use std::ffi::{CStr, CString, OsString, c_char, c_int};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;

use rustix::pipe::{PipeFlags, pipe_with};

/// A rank must not inherit these as ignored. Python ignores the first two, and a stop needs the last.
const DEFAULT_SIGNALS: [c_int; 3] = [libc::SIGPIPE, libc::SIGXFSZ, libc::SIGTERM];

pub type Variables = Vec<(OsString, OsString)>;

/// What all the ranks of a job have in common.
pub struct Spawner {
    /// Each name, with its whole `NAME=value`.
    variables: Vec<(OsString, CString)>,
    cwd: Option<CString>,
    merges_stderr: bool,
    to_close: Vec<c_int>,
}

/// A process, and our ends of its pipes.
pub struct Started {
    pub pid: u32,
    pub stdout: OwnedFd,
    pub stderr: Option<OwnedFd>,
    pub stdin: Option<OwnedFd>,
}

impl Spawner {
    pub fn new(
        variables: Variables,
        cwd: Option<OsString>,
        merges_stderr: bool,
        to_close: Vec<c_int>,
    ) -> io::Result<Self> {
        let cwd = cwd.map(|cwd| CString::new(cwd.as_bytes())).transpose()?;
        Ok(Self { variables: assignments(variables)?, cwd, merges_stderr, to_close })
    }

    /// The error is `Unsupported` where the C library is too old.
    pub fn spawn(
        &self,
        program: OsString,
        args: Vec<OsString>,
        own: Variables,
        has_stdin: bool,
    ) -> io::Result<Started> {
        let program = CString::new(program.as_bytes())?;
        let args = args.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let own = assignments(own)?;
        let inherited = self.variables.iter().filter(|(name, _)| own.iter().all(|(other, _)| other != name));
        let (argv, envp) = (pointers(args.iter()), pointers(inherited.chain(&own).map(|(_, whole)| whole)));

        let new_pipe = || pipe_with(PipeFlags::CLOEXEC);
        let stdout = new_pipe()?;
        let stderr = (!self.merges_stderr).then(new_pipe).transpose()?;
        let stdin = has_stdin.then(new_pipe).transpose()?;
        let mut actions = Actions::new()?;
        actions.duplicate(&stdout.1, 1)?;
        actions.duplicate(&stderr.as_ref().unwrap_or(&stdout).1, 2)?;
        match &stdin {
            Some((read_end, _)) => actions.duplicate(read_end, 0)?,
            None => actions.open_null_as_stdin()?,
        }
        self.to_close.iter().try_for_each(|&descriptor| actions.close(descriptor))?;
        self.cwd.iter().try_for_each(|cwd| actions.enter(cwd))?;

        let (attributes, mut pid) = (Attributes::new()?, 0);
        // SAFETY: both lists end in a null pointer, and the strings in them outlive the call.
        check(unsafe {
            libc::posix_spawn(&mut pid, program.as_ptr(), &actions.0, &attributes.0, argv.as_ptr(), envp.as_ptr())
        })?;
        Ok(Started {
            pid: pid as u32,
            stdout: stdout.0,
            stderr: stderr.map(|ends| ends.0),
            stdin: stdin.map(|ends| ends.1),
        })
    }
}

/// Writes a line to a descriptor that the caller owns. If the reader has gone, there is nobody to tell.
pub fn tell_watchdog(descriptor: c_int, pid: u32) {
    // SAFETY: the facade keeps it open for the length of its call.
    let descriptor = unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) };
    let _ = rustix::io::retry_on_intr(|| rustix::io::write(descriptor, format!("watch {pid}\n").as_bytes()));
}

fn assignments(variables: Variables) -> io::Result<Vec<(OsString, CString)>> {
    let assign = |(name, value): (OsString, OsString)| {
        let whole = CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?;
        Ok((name, whole))
    };
    variables.into_iter().map(assign).collect()
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CString>) -> Vec<*mut c_char> {
    strings.map(|string| string.as_ptr().cast_mut()).chain([null_mut()]).collect()
}

/// These functions return their error, and do not set `errno`.
fn check(error: c_int) -> io::Result<()> {
    if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) }
}

/// What the child does to its descriptors and its working folder, before it becomes the program.
struct Actions(libc::posix_spawn_file_actions_t);

impl Actions {
    fn new() -> io::Result<Self> {
        let mut actions = MaybeUninit::uninit();
        // SAFETY: it is read only once the call has filled it. It holds no pointer to itself, so it may move.
        unsafe {
            check(libc::posix_spawn_file_actions_init(actions.as_mut_ptr())).map(|()| Self(actions.assume_init()))
        }
    }

    fn duplicate(&mut self, from: &OwnedFd, to: c_int) -> io::Result<()> {
        // SAFETY: `self.0` is initialized.
        check(unsafe { libc::posix_spawn_file_actions_adddup2(&mut self.0, from.as_raw_fd(), to) })
    }

    fn open_null_as_stdin(&mut self) -> io::Result<()> {
        // SAFETY: `self.0` is initialized, and the path is static.
        check(unsafe { libc::posix_spawn_file_actions_addopen(&mut self.0, 0, c"/dev/null".as_ptr(), libc::O_RDWR, 0) })
    }

    fn close(&mut self, descriptor: c_int) -> io::Result<()> {
        // SAFETY: `self.0` is initialized.
        check(unsafe { libc::posix_spawn_file_actions_addclose(&mut self.0, descriptor) })
    }

    /// The function is looked up at run time, since a wheel must also load with a glibc from before 2.29.
    fn enter(&mut self, folder: &CStr) -> io::Result<()> {
        type AddChdir = unsafe extern "C" fn(*mut libc::posix_spawn_file_actions_t, *const c_char) -> c_int;
        // SAFETY: the symbol, if there is one, has this signature. It copies the path.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"posix_spawn_file_actions_addchdir_np".as_ptr());
            let add =
                std::mem::transmute::<*mut libc::c_void, Option<AddChdir>>(symbol).ok_or(ErrorKind::Unsupported)?;
            check(add(&mut self.0, folder.as_ptr()))
        }
    }
}

impl Drop for Actions {
    fn drop(&mut self) {
        // SAFETY: it is initialized, and is not used again.
        unsafe { libc::posix_spawn_file_actions_destroy(&mut self.0) };
    }
}

/// A session of its own, no signal blocked, and `DEFAULT_SIGNALS` not ignored.
struct Attributes(libc::posix_spawnattr_t);

impl Attributes {
    fn new() -> io::Result<Self> {
        let (mut attributes, mut signals) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let flags = libc::POSIX_SPAWN_SETSID as c_int | libc::POSIX_SPAWN_SETSIGMASK | libc::POSIX_SPAWN_SETSIGDEF;
        // SAFETY: both values are filled before they are read, and hold no pointer to themselves.
        unsafe {
            check(libc::posix_spawnattr_init(attributes.as_mut_ptr()))?;
            let mut attributes = Self(attributes.assume_init());
            libc::sigemptyset(signals.as_mut_ptr());
            check(libc::posix_spawnattr_setsigmask(&mut attributes.0, signals.as_ptr()))?;
            for signal in DEFAULT_SIGNALS {
                libc::sigaddset(signals.as_mut_ptr(), signal);
            }
            check(libc::posix_spawnattr_setsigdefault(&mut attributes.0, signals.as_ptr()))?;
            // Before 2.26, glibc cannot make a session.
            check(libc::posix_spawnattr_setflags(&mut attributes.0, flags as _)).map_err(|_| ErrorKind::Unsupported)?;
            Ok(attributes)
        }
    }
}

impl Drop for Attributes {
    fn drop(&mut self) {
        // SAFETY: it is initialized, and is not used again.
        unsafe { libc::posix_spawnattr_destroy(&mut self.0) };
    }
}
