//! The loop that every labelled byte goes through.

use memchr::memchr_iter;

/// Appends `text` with `joint` in place of each LF.
pub fn replace_newlines(text: &[u8], joint: &[u8], out: &mut Vec<u8>) {
    let mut start = 0;
    for end in memchr_iter(b'\n', text) {
        out.extend_from_slice(&text[start..end]);
        out.extend_from_slice(joint);
        start = end + 1;
    }
    out.extend_from_slice(&text[start..]);
}
