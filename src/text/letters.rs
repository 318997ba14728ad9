//! What stays the same from one redraw of a progress bar to the next.

use crate::text::escapes::skip;

/// Stands for tqdm's part in brackets, whose units and postfix change. No UTF-8 text has this byte.
const STATISTICS: u8 = 0xff;

/// The letters of a visible text, less the units of numbers, as in `3s` and `?it/s`. Beyond ASCII all characters count
/// but those that bars and spinners are drawn with: U+2000 to U+2FFF, and emoji.
pub fn letters(mut text: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    while let Some((&first, rest)) = text.split_first() {
        text = match first {
            b'[' if begins_statistics(rest) => {
                out.push(STATISTICS);
                skip(rest, |byte| byte != b']')
            }
            b'0'..=b'9' | b'?' => skip(rest, |byte| byte.is_ascii_alphabetic() || byte == b'/'),
            _ if first == 0xe2 || text.starts_with(b"\xf0\x9f") => skip(rest, |byte| byte & 0xc0 == 0x80),
            _ => {
                out.extend((first.is_ascii_alphabetic() || !first.is_ascii()).then_some(first));
                rest
            }
        };
    }
    out
}

/// Takes the letters of two texts. A message that is printed while a tqdm bar runs lands behind a redraw of it.
pub fn replaces(new: &[u8], old: &[u8]) -> bool {
    new == old || (old.ends_with(&[STATISTICS]) && new.starts_with(old))
}

/// As after the bracket of `[00:05<00:10, 2it/s]` or `[00:05, 2it/s]`.
fn begins_statistics(text: &[u8]) -> bool {
    let rest = skip(text, |byte| byte.is_ascii_digit() || byte == b':');
    text[..text.len() - rest.len()].contains(&b':') && (rest.starts_with(b"<") || rest.starts_with(b", "))
}
