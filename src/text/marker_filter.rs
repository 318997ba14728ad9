//! Takes a stream's first line with a marker out of its bytes, and leaves all others as they came.

use memchr::memmem;

use crate::text::escapes::visible;
use crate::text::framer::{Block, Framer};

pub struct MarkerFilter {
    marker: Vec<u8>,
    framer: Framer,
    /// The bytes of the unfinished line, which may yet turn out to have the marker.
    held: Vec<u8>,
    /// `held` is let through beyond this size, which only an endless run of CRs reaches.
    limit: usize,
    found: bool,
}

impl MarkerFilter {
    pub fn new(marker: Vec<u8>, max_line: usize) -> Self {
        let (framer, limit) = (Framer::new(max_line), max_line.saturating_add(1 << 16));
        Self { marker, framer, held: Vec::new(), limit, found: false }
    }

    pub fn is_done(&self) -> bool {
        self.found
    }

    /// The marker has come on the rank's other stream, so this one has nothing to hide.
    pub fn give_up(&mut self) {
        self.found = true;
    }

    /// Returns what may be shown. The marker's line goes to `emit`.
    pub fn push(&mut self, mut data: &[u8], last: bool, emit: &mut impl FnMut(Block)) -> Vec<u8> {
        let mut shown = Vec::new();
        while !self.found && (last || !data.is_empty()) {
            let mut inspect = |line: Block| {
                if memmem::find(&visible(line.text), &self.marker).is_some() {
                    self.found = true;
                    emit(line);
                }
            };
            let at_end = data.is_empty();
            if at_end {
                self.framer.finish(&mut inspect);
            } else {
                let (step, rest) = data.split_at(self.framer.step(data));
                self.held.extend_from_slice(step);
                self.framer.push(step, &mut inspect);
                data = rest;
            }
            let overlong = (self.held.len() > self.limit).then_some(0);
            if let Some(unfinished) = self.framer.unfinished().or(overlong) {
                let line = self.held.drain(..self.held.len().saturating_sub(unfinished));
                if !self.found {
                    shown.extend(line);
                }
            }
            if at_end {
                break;
            }
        }
        if self.found {
            shown.append(&mut self.held);
            shown.extend_from_slice(data);
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_marked_line_is_taken() {
        let cases = [
            ("a\r\nx GO\r\r\nGO\n", "a\r\nGO\n", "x GO"),
            ("\r1%\rGO\rb", "\r1%\rb", "GO"),
            ("a\nGO", "a\n", "GO"),
            ("a\nG\rO", "a\nG\rO", ""),
        ];
        for (data, expected, marked) in cases {
            for size in [1, usize::MAX] {
                let (mut filter, mut shown, mut taken) = (MarkerFilter::new("GO".into(), 80), vec![], vec![]);
                let mut emit = |line: Block| taken.extend_from_slice(line.text);
                for chunk in data.as_bytes().chunks(size) {
                    shown.extend(filter.push(chunk, false, &mut emit));
                }
                shown.extend(filter.push(b"", true, &mut emit));
                assert_eq!((shown, taken), (expected.into(), marked.into()), "{data:?}");
            }
        }
    }
}
