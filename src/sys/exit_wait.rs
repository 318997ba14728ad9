//! Exits on Windows: a registered wait, which the system's thread pool serves many to a thread.

use std::ffi::c_void;
use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr::null_mut;
use std::sync::Arc;

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::Threading::{
    INFINITE, OpenProcess, PROCESS_SYNCHRONIZE, RegisterWaitForSingleObject, UnregisterWaitEx, WT_EXECUTEINWAITTHREAD,
    WT_EXECUTEONLYONCE,
};

use super::mailbox::Mailbox;
use super::poller::Signal;

struct Context {
    id: u32,
    mailbox: Arc<Mailbox>,
}

pub struct ExitWatch {
    wait: HANDLE,
    _context: Arc<Context>,
    _process: OwnedHandle,
}

// SAFETY: a wait handle may be unregistered from any thread.
unsafe impl Send for ExitWatch {}

unsafe extern "system" fn on_exit(context: *mut c_void, _timed_out: bool) {
    // SAFETY: the `ExitWatch` keeps its context until the wait is unregistered and this has returned.
    let context = unsafe { &*context.cast::<Context>() };
    context.mailbox.post(Signal::Exited(context.id));
}

impl ExitWatch {
    pub fn new(id: u32, pid: u32, mailbox: Arc<Mailbox>) -> io::Result<Self> {
        // SAFETY: it takes no pointer. The caller's own handle keeps the pid from being reused.
        let process = unsafe { OpenProcess(PROCESS_SYNCHRONIZE, 0, pid) };
        if process.is_null() {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the handle is new, and nothing else owns it.
        let process = unsafe { OwnedHandle::from_raw_handle(process) };
        let (context, mut wait) = (Arc::new(Context { id, mailbox }), null_mut());
        let flags = WT_EXECUTEONLYONCE | WT_EXECUTEINWAITTHREAD;
        let (object, pointer) = (process.as_raw_handle(), Arc::as_ptr(&context).cast());
        // SAFETY: the handle and the context both outlive the wait: see `drop`.
        if unsafe { RegisterWaitForSingleObject(&mut wait, object, Some(on_exit), pointer, INFINITE, flags) } == 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { wait, _context: context, _process: process })
    }
}

impl Drop for ExitWatch {
    fn drop(&mut self) {
        // SAFETY: the wait is registered, and this is not its callback. With this argument the call
        // returns only when no callback is running.
        unsafe { UnregisterWaitEx(self.wait, INVALID_HANDLE_VALUE) };
    }
}
