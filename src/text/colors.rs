//! Keeps a rank's own colours from running into other ranks' lines.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter};

use crate::text::escapes::ESCAPE;
use crate::text::framer::{Block, End};

const RESET: &[u8] = b"\x1b[0m";
const LONGEST_CODE: usize = 64;
const BOLD: u32 = 1;
const FAINT: u32 = 2;

/// The colours and styles that one stream has switched on.
#[derive(Default)]
pub struct ColorState {
    /// Each code with its slot, in the order in which the slots were first set.
    codes: Vec<(u32, Vec<u8>)>,
}

impl ColorState {
    /// Makes each line switch on the colours that it inherits, and reset them at its end.
    pub fn confine<'a>(&mut self, text: &'a [u8]) -> Cow<'a, [u8]> {
        if self.codes.is_empty() && memchr(ESCAPE, text).is_none() {
            return Cow::Borrowed(text);
        }
        let mut out = Vec::with_capacity(text.len() + text.len() / 4);
        for line in Block::new(text, End::Newline).lines() {
            let mut is_colored = !self.codes.is_empty();
            for (index, (_, code)) in self.codes.iter().enumerate() {
                out.extend_from_slice(if index == 0 { b"\x1b[" } else { b";" });
                out.extend_from_slice(code);
            }
            out.extend(is_colored.then_some(b'm'));
            for codes in memchr_iter(ESCAPE, line).filter_map(|at| color_codes(&line[at + 1..])) {
                self.update(codes);
                is_colored = true;
            }
            out.extend_from_slice(line);
            out.extend_from_slice(if is_colored { RESET } else { b"" });
            out.push(b'\n');
        }
        out.pop();
        Cow::Owned(out)
    }

    fn update(&mut self, codes: &[u8]) {
        let mut codes = codes.split(|&byte| byte == b';');
        while let Some(first) = codes.next() {
            let digits = first.iter().take_while(|byte| byte.is_ascii_digit()).take(9);
            let number = digits.fold(0, |number, digit| 10 * number + u32::from(digit - b'0'));
            let mut parts = vec![first];
            if matches!(number, 38 | 48 | 58) && !first.contains(&b':') {
                let mode = codes.next().unwrap_or_default();
                let count = if mode == b"2" { 3 } else { usize::from(mode == b"5") };
                parts.push(mode);
                parts.extend((0..count).map(|_| codes.next().unwrap_or_default()));
            }
            match (number, slot_of(number)) {
                (0, _) => self.codes.clear(),
                (22, _) => self.codes.retain(|(slot, _)| ![BOLD, FAINT].contains(slot)),
                (23..=25 | 27..=29 | 39 | 49 | 55 | 59, slot) => self.codes.retain(|(known, _)| Some(*known) != slot),
                (_, Some(slot)) => self.set(slot, parts.join(&b';')),
                (_, None) => {}
            }
        }
    }

    fn set(&mut self, slot: u32, mut code: Vec<u8>) {
        code.truncate(LONGEST_CODE);
        match self.codes.iter_mut().find(|(known, _)| *known == slot) {
            Some(entry) => entry.1 = code,
            None => self.codes.push((slot, code)),
        }
    }
}

/// What stands between `[` and `m`, if `text` begins with such a sequence.
fn color_codes(text: &[u8]) -> Option<&[u8]> {
    let text = text.strip_prefix(b"[")?;
    let end = text.iter().position(|byte| !matches!(byte, b'0'..=b';'))?;
    (text[end] == b'm').then(|| &text[..end])
}

/// Codes that replace each other share a slot, which is named by the first of them.
fn slot_of(number: u32) -> Option<u32> {
    Some(match number {
        BOLD | FAINT => number,
        3 | 23 => 3,
        4 | 21 | 24 => 4,
        5 | 6 | 25 => 5,
        7 | 27 => 7,
        8 | 28 => 8,
        9 | 29 => 9,
        30..=39 | 90..=97 => 30,
        40..=49 | 100..=107 => 40,
        53 | 55 => 53,
        58 | 59 => 58,
        _ => return None,
    })
}
