//! Turns blocks of lines into the bytes that a descriptor gets.

use std::borrow::Cow;
use std::io::Write;

use crate::sys;
use crate::text::framer::{Block, End};

/// Puts a prefix before each line.
pub struct Labels {
    /// The time of day goes between each two.
    parts: Vec<Vec<u8>>,
    newline_len: usize,
    /// The newline, then the prefix: what stands between two lines.
    joint: Vec<u8>,
    /// The destination is a text stream, so it must get valid UTF-8.
    repair: bool,
}

impl Labels {
    pub fn new(parts: Vec<Vec<u8>>, newline: Vec<u8>, repair: bool) -> Self {
        let joint = [&newline[..], &parts.concat()].concat();
        Self { parts, newline_len: newline.len(), joint, repair }
    }

    pub fn write(&mut self, text: &[u8], time: f64, out: &mut Vec<u8>) {
        if self.parts.len() > 1 {
            let [hour, minute, second] = sys::time_of_day(time);
            let clock = format!("{hour:02}:{minute:02}:{second:02}.{:03}", (time.fract() * 1e3) as u32);
            self.joint.truncate(self.newline_len);
            self.joint.extend(self.parts.join(clock.as_bytes()));
        }
        out.extend_from_slice(&self.joint[self.newline_len..]);
        let start = out.len();
        let is_ascii = sys::replace_newlines(text, &self.joint, out);
        if let Some(Cow::Owned(repaired)) = (self.repair && !is_ascii).then(|| decode(text)) {
            out.truncate(start);
            sys::replace_newlines(repaired.as_bytes(), &self.joint, out);
        }
        out.extend_from_slice(&self.joint[..self.newline_len]);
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
    let opening = start..out.len();
    for (index, line) in block.lines().enumerate() {
        if index > 0 {
            out.extend_from_within(opening.clone());
        }
        serde_json::to_writer(&mut *out, &decode(line)).expect("a Vec takes any write");
        out.extend_from_slice(match block.end {
            End::Newline => b", \"end\": \"\\n\"}\n",
            End::Return => b", \"end\": \"\\r\"}\n",
            End::Cut => b", \"end\": \"\"}\n",
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_gets_the_prefix_and_text_is_repaired() {
        let mut out = Vec::new();
        Labels::new(vec!["> ".into()], "\r\n".into(), true).write(b"a\n\n\xff", 0.0, &mut out);
        assert_eq!(out, "> a\r\n> \r\n> \u{fffd}\r\n".as_bytes());
    }

    #[test]
    fn json_escapes_the_text() {
        let mut out = Vec::new();
        write_json(b", \"text\": ", Block::new(b"\"\0", End::Cut), 1.5, &mut out);
        assert_eq!(out, b"{\"time\": 1.500000, \"text\": \"\\\"\\u0000\", \"end\": \"\"}\n");
    }
}
