//! Finds the text that a person sees among a rank's escape sequences. `rankpump._util.escapes` has the same rules.

use std::borrow::Cow;

use memchr::memchr;

pub const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;
const LONGEST_STRING: usize = 4096;

/// The text without its colours and other escape sequences. It keeps every LF.
pub fn visible(mut text: &[u8]) -> Cow<'_, [u8]> {
    if memchr(ESCAPE, text).is_none() {
        return Cow::Borrowed(text);
    }
    let mut out = Vec::with_capacity(text.len());
    while let Some(at) = memchr(ESCAPE, text) {
        let after = after_sequence(&text[at + 1..]);
        out.extend_from_slice(&text[..at + usize::from(after.is_none())]);
        text = after.unwrap_or(&text[at + 1..]);
    }
    out.extend_from_slice(text);
    Cow::Owned(out)
}

/// `text` follows an ESC. Gives what is left after the sequence, if the ESC begins one.
fn after_sequence(text: &[u8]) -> Option<&[u8]> {
    let after_long_form = match text.split_first()? {
        (b'[', rest) => after_final(skip(rest, |byte| matches!(byte, b'0'..=b'?')), b'@'),
        (b']' | b'P' | b'X' | b'^' | b'_', rest) => after_string(rest),
        _ => None,
    };
    after_long_form.or_else(|| after_final(text, b'0'))
}

/// A title, a link or a picture ends in BEL or in ESC and a backslash.
fn after_string(text: &[u8]) -> Option<&[u8]> {
    let end = text.iter().take(LONGEST_STRING + 1).position(|byte| [BELL, ESCAPE, b'\n'].contains(byte))?;
    text[end..].strip_prefix(&[BELL]).or_else(|| text[end..].strip_prefix(b"\x1b\\"))
}

fn after_final(text: &[u8], lowest: u8) -> Option<&[u8]> {
    let (last, rest) = skip(text, |byte| matches!(byte, b' '..=b'/')).split_first()?;
    (lowest..=b'~').contains(last).then_some(rest)
}

/// What follows the first bytes that pass the test.
pub fn skip(text: &[u8], passes: impl Fn(u8) -> bool) -> &[u8] {
    &text[text.iter().take_while(|&&byte| passes(byte)).count()..]
}
