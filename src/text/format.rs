//! Turns blocks of lines into the bytes that a descriptor gets.

use std::borrow::Cow;
use std::io::Write;

use crate::sys;
use crate::text::framer::{Block, End};

/// What follows the last of some labelled lines.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Newline,
    Return,
    Open,
}

/// Puts a prefix before each line.
pub struct Labels {
    /// Texts and formats for the time alternate, as in `["", "%H", "h "]`.
    parts: Vec<Vec<u8>>,
    /// The time that `joint` shows.
    time: Option<f64>,
    newline_len: usize,
    /// The newline, then the prefix: what stands between two lines.
    joint: Vec<u8>,
    /// The destination is a text stream, so it must get valid UTF-8.
    repair: bool,
}

impl Labels {
    pub fn new(parts: Vec<Vec<u8>>, newline: Vec<u8>, repair: bool) -> Self {
        let joint = [&newline[..], &parts.concat()].concat();
        Self { parts, time: None, newline_len: newline.len(), joint, repair }
    }

    /// Without a prefix, nothing would show that a line continues the one before, so pieces get no newline.
    pub fn joins_pieces(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn newline(&self) -> &[u8] {
        &self.joint[..self.newline_len]
    }

    /// `is_continued` leaves out the first line's prefix.
    pub fn write(&mut self, text: &[u8], is_continued: bool, ending: Ending, time: f64, out: &mut Vec<u8>) {
        if self.parts.len() > 1 && self.time.replace(time) != Some(time) {
            self.fill_in(time);
        }
        out.extend_from_slice(if is_continued { b"" } else { &self.joint[self.newline_len..] });
        let start = out.len();
        let is_ascii = sys::replace_newlines(text, &self.joint, out);
        if let Some(Cow::Owned(repaired)) = (self.repair && !is_ascii).then(|| decode(text)) {
            out.truncate(start);
            sys::replace_newlines(repaired.as_bytes(), &self.joint, out);
        }
        out.extend_from_slice(match ending {
            Ending::Newline => self.newline(),
            Ending::Return => b"\r",
            Ending::Open => b"",
        });
    }

    fn fill_in(&mut self, time: f64) {
        self.joint.truncate(self.newline_len);
        let microseconds = (time.fract() * 1e6) as u32;
        for (index, part) in self.parts.iter().enumerate() {
            match &part[..] {
                text if index % 2 == 0 => self.joint.extend(text),
                b"%f" => self.joint.extend(format!("{microseconds:06}").bytes()),
                b"%3f" => self.joint.extend(format!("{:03}", microseconds / 1000).bytes()),
                codes => sys::format_time(codes, time, &mut self.joint),
            }
        }
    }
}

/// Checked first, because that is several times faster than the lossy conversion.
fn decode(text: &[u8]) -> Cow<'_, str> {
    str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Cow::Borrowed)
}

/// Writes an object a line. `fields` is the JSON between the time and the text.
pub fn write_json(fields: &[u8], block: Block, time: f64, out: &mut Vec<u8>) {
    let start = out.len();
    write!(out, "{{\"time\": {time:.6}").expect("a Vec takes any write");
    out.extend_from_slice(fields);
    let closing: &[u8] = match block.end {
        End::Newline => b", \"end\": \"\\n\"}\n",
        End::Return => b", \"end\": \"\\r\"}\n",
        End::Cut | End::Unfinished => b", \"end\": \"\"}\n",
    };
    let opening = start..out.len();
    let needs_escape = |byte: u8| (byte < b' ' && byte != b'\n') || byte == b'"' || byte == b'\\';
    if !has_any(block.text, needs_escape) && str::from_utf8(block.text).is_ok() {
        out.push(b'"');
        let joint = [b"\"", closing, &out[start..]].concat();
        sys::replace_newlines(block.text, &joint, out);
        out.extend_from_slice(&joint[..=closing.len()]);
        return;
    }
    for (index, line) in block.lines().enumerate() {
        if index > 0 {
            out.extend_from_within(opening.clone());
        }
        serde_json::to_writer(&mut *out, &decode(line)).expect("a Vec takes any write");
        out.extend_from_slice(closing);
    }
}

/// It has no control character but LF and tab. In UTF-8, those beyond ASCII all begin with 0xC2.
pub fn is_plain(text: &[u8]) -> bool {
    !has_any(text, |byte| (byte < b' ' && byte != b'\n' && byte != b'\t') || byte == 0x7f || byte == 0xc2)
}

/// Within a chunk it does not stop at the first match, so that the compiler can test many bytes at once.
fn has_any(text: &[u8], matches: impl Fn(u8) -> bool) -> bool {
    text.chunks(1024).any(|chunk| chunk.iter().fold(0, |found, &byte| found | u8::from(matches(byte))) != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_gets_the_prefix_and_text_is_repaired() {
        let mut out = Vec::new();
        Labels::new(vec!["> ".into()], "\r\n".into(), true).write(b"a\n\n\xff", false, Ending::Newline, 0.0, &mut out);
        assert_eq!(out, "> a\r\n> \r\n> \u{fffd}\r\n".as_bytes());
    }

    #[test]
    fn json_escapes_the_text() {
        let mut out = Vec::new();
        write_json(b", \"text\": ", Block::new(b"\"\0", End::Cut), 1.5, &mut out);
        assert_eq!(out, b"{\"time\": 1.500000, \"text\": \"\\\"\\u0000\", \"end\": \"\"}\n");
    }
}
