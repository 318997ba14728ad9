//! The local time as text. It comes from the C library, as Python's does, so that both engines write the same.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

/// The facade passes a few codes at a time, which need far less.
const ROOM: usize = 256;

// The crate `libc` does not declare it for Windows.
unsafe extern "C" {
    fn strftime(text: *mut c_char, room: usize, format: *const c_char, fields: *const libc::tm) -> usize;
}

/// Appends the time in the format of `codes`, which the facade has checked: Windows aborts on one that it does not know.
pub fn format_time(codes: &[u8], unix_time: f64, out: &mut Vec<u8>) {
    let (codes, seconds) = (CString::new(codes).unwrap_or_default(), unix_time as _);
    let (mut fields, mut text) = (MaybeUninit::<libc::tm>::zeroed(), [0u8; ROOM]);
    // SAFETY: all pointers are valid, `text` has the room that is given, and zeros are a valid `tm`.
    let length = unsafe {
        #[cfg(unix)]
        libc::localtime_r(&seconds, fields.as_mut_ptr());
        #[cfg(windows)]
        libc::localtime_s(fields.as_mut_ptr(), &seconds);
        strftime(text.as_mut_ptr().cast(), ROOM, codes.as_ptr(), fields.as_ptr())
    };
    out.extend_from_slice(&text[..length]);
}
