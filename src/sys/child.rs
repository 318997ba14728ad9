//! Starts a process on Linux, in a time that does not grow with the number of files that we have open.
//!
//! `posix_spawn` and `fork` copy every descriptor, and `exec` then closes each copy. With pipes open for thousands of
//! ranks, that is most of a start. Here the child begins by sharing our descriptors, and copies only the lowest few.

use std::convert::Infallible;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io::{self, ErrorKind, Write};
use std::mem::{MaybeUninit, zeroed};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

/// A rank must not inherit these as ignored. Python ignores the first two, and a stop needs the last.
const DEFAULT_SIGNALS: [c_int; 3] = [libc::SIGPIPE, libc::SIGXFSZ, libc::SIGTERM];
const STACK_SIZE: usize = 64 << 10;

/// Linux has had it since 5.9. Without it, the child gets a copy of every descriptor.
pub static HAS_CLOSE_RANGE: LazyLock<bool> = LazyLock::new(|| close_from(c_uint::MAX, 0).is_ok());

pub struct Child<'a> {
    pub program: &'a CStr,
    /// This and `envp` end in a null pointer.
    pub argv: &'a [*const c_char],
    /// Without it, the program gets our own environment.
    pub envp: Option<&'a [*const c_char]>,
    pub cwd: Option<&'a CStr>,
    /// What becomes its descriptors 0, 1 and 2. All three are above 2, and the lower they are, the quicker the start.
    pub stdio: [c_int; 3],
    /// Only where the system cannot close all the rest at once.
    pub to_close: &'a [c_int],
    /// A socket that gets the line "watch PID" before the program runs.
    pub watchdog: Option<c_int>,
}

/// What `start` and the new process both see. They share their memory until the `exec`.
struct Handover<'a> {
    child: &'a Child<'a>,
    shares_descriptors: bool,
    error: Option<io::Error>,
}

/// Gives the pid of a process that runs the program, in a session of its own and with no signal blocked.
pub fn start(child: &Child) -> io::Result<u32> {
    let mut handover = Handover { child, shares_descriptors: *HAS_CLOSE_RANGE, error: None };
    let sharing = if handover.shares_descriptors { libc::CLONE_FILES } else { 0 };
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | sharing | libc::SIGCHLD;
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK_SIZE / size_of::<u128>());
    // Signals are blocked, or one of our handlers could run in the child, on our memory.
    let our_mask = set_signal_mask(&signals(libc::sigfillset));
    // SAFETY: CLONE_VFORK holds this thread until the child has called `exec` or exited, so both pointers outlive
    // its use of them.
    let pid = unsafe { libc::clone(run, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut handover).cast()) };
    let cloned = check(pid);
    set_signal_mask(&our_mask);
    // An emulator or a sandbox may not know these flags.
    cloned
        .map_err(|error| if error.kind() == ErrorKind::InvalidInput { ErrorKind::Unsupported.into() } else { error })?;
    let Some(error) = handover.error else { return Ok(pid as u32) };
    // SAFETY: it takes no memory of ours.
    while check(unsafe { libc::waitpid(pid, null_mut(), 0) }).is_err_and(|e| e.kind() == ErrorKind::Interrupted) {}
    Err(error)
}

/// In the child. Our other threads go on meanwhile, so it must not allocate, take a lock or panic.
extern "C" fn run(handover: *mut c_void) -> c_int {
    // SAFETY: `start` has passed a `Handover`, and does not touch it until we are gone.
    let handover = unsafe { &mut *handover.cast::<Handover>() };
    handover.error = become_program(handover.child, handover.shares_descriptors).err();
    127
}

fn become_program(child: &Child, shares_descriptors: bool) -> io::Result<Infallible> {
    // SAFETY: it takes no memory.
    check(unsafe { libc::setsid() })?;
    child.watchdog.into_iter().for_each(tell_watchdog);
    if shares_descriptors {
        let highest = child.stdio.into_iter().fold(0, c_int::max);
        close_from(highest as c_uint + 1, libc::CLOSE_RANGE_UNSHARE)?;
    }
    reset_signal_handlers();
    // SAFETY: the descriptors are the child's own by now, and the strings and lists are as `Child` describes them.
    unsafe {
        (0..).zip(child.stdio).try_for_each(|(to, from)| check(libc::dup2(from, to)))?;
        if shares_descriptors {
            close_from(3, 0)?;
        }
        child.to_close.iter().for_each(|&descriptor| _ = libc::close(descriptor));
        child.cwd.map_or(Ok(()), |cwd| check(libc::chdir(cwd.as_ptr())))?;
        set_signal_mask(&signals(libc::sigemptyset));
        match child.envp {
            Some(envp) => libc::execve(child.program.as_ptr(), child.argv.as_ptr(), envp.as_ptr()),
            None => libc::execv(child.program.as_ptr(), child.argv.as_ptr()),
        };
    }
    Err(io::Error::last_os_error())
}

/// The child does this itself, while it still holds the socket open. So the watchdog hears of it before the end of the
/// socket tells that the launcher has died, at whatever instant that happens.
fn tell_watchdog(socket: c_int) {
    let mut line = io::Cursor::new([0; 32]);
    // SAFETY: the line is valid up to its position. An old C library's `getpid` would give the launcher's pid.
    unsafe {
        let _ = writeln!(line, "watch {}", libc::syscall(libc::SYS_getpid));
        // If the watchdog has gone, there is nobody to tell.
        libc::send(socket, line.get_ref().as_ptr().cast(), line.position() as usize, libc::MSG_NOSIGNAL);
    }
}

/// An ignored signal stays so, as under nohup, unless it is one of `DEFAULT_SIGNALS`.
fn reset_signal_handlers() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: zeros are a valid `sigaction`, with SIG_DFL as its handler. A signal that is refused keeps them.
        unsafe {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal, null(), &mut action);
            if ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) || DEFAULT_SIGNALS.contains(&signal) {
                libc::sigaction(signal, &zeroed(), null_mut());
            }
        }
    }
}

/// With `CLOSE_RANGE_UNSHARE`, it first gives the caller a copy of the descriptors below `first`.
fn close_from(first: c_uint, flags: c_uint) -> io::Result<()> {
    // SAFETY: the callers close either nothing, or only their own copies. Older C libraries have no wrapper for it.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, c_uint::MAX, flags) } as c_int)
}

fn signals(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> c_int) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: zeros are a valid set, and `fill` only writes to it.
    unsafe {
        fill(set.as_mut_ptr());
        set.assume_init()
    }
}

/// Of this thread. Gives the earlier one.
fn set_signal_mask(mask: &libc::sigset_t) -> libc::sigset_t {
    let mut earlier = signals(libc::sigemptyset);
    // SAFETY: both pointers are to valid sets.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, &mut earlier) };
    earlier
}

pub fn check(returned: c_int) -> io::Result<()> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
