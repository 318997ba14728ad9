//! Thins out a progress bar's redraws for a console that cannot redraw, and keeps all other text.
//!
//! A frame is text that the rank may write over. It is held until the next text on its row, and dropped only if that
//! has the same letters, or if it was a redraw itself and is wiped.

use std::time::{Duration, Instant};

use memchr::memchr;

use crate::text::escapes::visible;
use crate::text::framer::{Block, End};
use crate::text::letters::{letters, replaces};

const INTERVAL: Duration = Duration::from_secs(5);

/// Nested bars move down with LF and come back with this, so some of their frames end in LF.
const CURSOR_UP: &[u8] = b"\x1b[A";
const HIGHEST_ROW: usize = 32;

#[derive(Default)]
struct Row {
    /// Of its last frame.
    letters: Option<Vec<u8>>,
    /// The frame before that had them too.
    is_redraw: bool,
    /// Its last frame, if that was neither shown nor dropped.
    held: Option<Vec<u8>>,
}

impl Row {
    /// Drops the held frame if `text` makes it needless. Gives the text's letters, or `None` if it is blank.
    fn overwrite(&mut self, text: &[u8]) -> Option<Vec<u8>> {
        let seen = visible(text);
        let new = seen.iter().any(|&byte| byte != b' ').then(|| letters(&seen));
        let is_needless = match &new {
            Some(new) => self.letters.as_ref().is_some_and(|old| replaces(new, old)),
            // A row is wiped with spaces, or with ESC [ K.
            None => self.is_redraw && (!seen.is_empty() || text.ends_with(b"K")),
        };
        self.held.take_if(|_| is_needless);
        new
    }

    fn release(&mut self, emit: &mut impl FnMut(Block)) {
        if let Some(frame) = self.held.take() {
            emit(Block::new(&frame, End::Return));
        }
    }
}

#[derive(Default)]
pub struct Throttle {
    last_shown: Option<Instant>,
    /// By their height above the lowest.
    rows: Vec<Row>,
    /// The cursor's.
    height: usize,
    is_in_long_line: bool,
}

impl Throttle {
    pub fn push(&mut self, block: Block, now: Instant, emit: &mut impl FnMut(Block)) {
        let mut rest = Some(block.text);
        while let Some(text) = rest {
            let line = &text[..memchr(b'\n', text).unwrap_or(text.len())];
            let is_busy = self.height > 0 || self.is_in_long_line || self.rows.iter().any(|row| row.held.is_some());
            if block.end == End::Newline && !is_busy && !line.ends_with(CURSOR_UP) {
                return emit(Block::new(text, block.end));
            }
            self.push_line(Block::new(line, block.end), now, emit);
            rest = text.get(line.len() + 1..);
        }
    }

    /// Shows the held frames, from the top.
    pub fn finish(&mut self, emit: &mut impl FnMut(Block)) {
        self.rows.iter_mut().rev().for_each(|row| row.release(emit));
    }

    fn push_line(&mut self, line: Block, now: Instant, emit: &mut impl FnMut(Block)) {
        let was_in_long_line = std::mem::replace(&mut self.is_in_long_line, line.end == End::Cut);
        if was_in_long_line || line.end == End::Cut {
            self.finish(emit);
            return emit(line);
        }
        let (mut text, mut ups, height) = (line.text, 0, self.height);
        while let Some(rest) = text.strip_suffix(CURSOR_UP) {
            (text, ups) = (rest, ups + 1);
        }
        self.height = (height + ups).min(HIGHEST_ROW);
        let moves_down = line.end == End::Newline && self.height > 0;
        self.height -= usize::from(moves_down);
        self.rows.resize_with(self.rows.len().max(height + 1), Row::default);
        let new = self.rows[height].overwrite(text);
        if ups == 0 && !moves_down && line.end != End::Return {
            self.finish(emit);
            return emit(line);
        }
        if new.is_none() {
            return;
        }
        // A frame on the lowest row that does not move up has left the nested bars behind.
        if height == 0 && ups == 0 {
            self.finish(emit);
        }
        let row = &mut self.rows[height];
        row.release(emit);
        *row = Row { is_redraw: new == row.letters, letters: new, held: Some(text.to_vec()) };
        if moves_down && ups == 0 && !row.is_redraw {
            // It may be a message, which must not wait. The bars above it go first.
            self.rows[height..].iter_mut().rev().for_each(|row| row.release(emit));
        } else if self.last_shown.is_none_or(|shown| now - shown >= INTERVAL) {
            self.last_shown = Some(now);
            row.release(emit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::framer::Framer;

    /// Chunk number `n` arrives after `n` times three seconds.
    fn shown(chunks: &[&str]) -> Vec<String> {
        let (mut framer, mut throttle, mut lines) = (Framer::new(80), Throttle::default(), vec![]);
        let mut emit = |block: Block| lines.push(String::from_utf8_lossy(block.text).into_owned());
        let mut now = Instant::now();
        for chunk in chunks {
            framer.push(chunk.as_bytes(), &mut |block| throttle.push(block, now, &mut emit));
            now += Duration::from_secs(3);
        }
        throttle.finish(&mut emit);
        lines
    }

    #[test]
    fn one_redraw_shows_in_each_interval_and_then_the_last() {
        assert_eq!(shown(&["1\r2\r3", "\r4", "\r5\r6\r "]), ["1", "4", "6"]);
    }

    #[test]
    fn nested_bars_are_redraws_too() {
        let bars = "\ro0\n\ri0\x1b[A\n\ri1\x1b[A\ro1\n\ri0\x1b[A\n\r  \x1b[A\ro2\nnext\n";
        assert_eq!(shown(&[bars]), ["o0", "i0", "o1", "o2", "next"]);
    }
}
