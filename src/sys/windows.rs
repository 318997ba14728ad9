//! The system calls of Windows.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::windows::io::AsRawHandle;
use std::ptr::{null, null_mut};
use std::time::Duration;

use windows_sys::Win32::Foundation::{ERROR_BROKEN_PIPE, ERROR_OPERATION_ABORTED};
use windows_sys::Win32::Storage::FileSystem::{FILE_TYPE_PIPE, GetFileType, ReadFile};
use windows_sys::Win32::System::IO::CancelIoEx;
use windows_sys::Win32::System::Pipes::PeekNamedPipe;

#[cfg(feature = "python")]
pub fn adopt(handle: i64) -> File {
    // SAFETY: the facade hands over an open handle, and never uses it again.
    unsafe { std::os::windows::io::FromRawHandle::from_raw_handle(handle as _) }
}

pub fn close(file: File) -> io::Result<()> {
    drop(file);
    Ok(())
}

/// Whether a write returns only when a reader has made room for all of it.
pub fn blocks_on_reader(file: &File) -> bool {
    // SAFETY: the handle is open.
    unsafe { GetFileType(file.as_raw_handle()) == FILE_TYPE_PIPE }
}

/// Writes block here, so there is nothing to wait for.
pub fn wait_writable(_file: &File, _timeout: Duration) {}

pub fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    action()
}

/// A synchronous pipe, which is the only kind that `CreatePipe` makes.
pub struct BlockingPipe(File);

fn failed_read() -> io::Result<usize> {
    let error = io::Error::last_os_error();
    match error.raw_os_error().map(|code| code as u32) {
        Some(ERROR_BROKEN_PIPE) => Ok(0),
        Some(ERROR_OPERATION_ABORTED) => Err(ErrorKind::Interrupted.into()),
        _ => Err(error),
    }
}

impl BlockingPipe {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self(file))
    }

    /// Fails with `Interrupted` when it is cancelled.
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let (handle, mut count) = (self.0.as_raw_handle(), 0);
        // SAFETY: the handle is open and synchronous, so the buffer is not used after the call.
        if unsafe { ReadFile(handle, buffer.as_mut_ptr(), buffer.len() as u32, &mut count, null_mut()) } == 0 {
            return failed_read();
        }
        // A write of no bytes gives a read of none. `File::read` would make that look like the end.
        if count == 0 { Err(ErrorKind::Interrupted.into()) } else { Ok(count as usize) }
    }

    /// Only while no other thread reads the pipe: the peek would wait for that read.
    pub fn read_if_ready(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let (handle, mut waiting) = (self.0.as_raw_handle(), 0);
        // SAFETY: the handle is open, and every pointer is valid or null, as the call allows.
        if unsafe { PeekNamedPipe(handle, null_mut(), 0, null_mut(), &mut waiting, null_mut()) } == 0 {
            return failed_read();
        }
        if waiting == 0 { Err(ErrorKind::WouldBlock.into()) } else { self.read(buffer) }
    }

    pub fn cancel(&self) {
        // SAFETY: the handle is open. Null cancels the reads of every thread in this process.
        unsafe { CancelIoEx(self.0.as_raw_handle(), null()) };
    }
}
