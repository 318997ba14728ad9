//! Thins out a progress bar's redraws for a console that cannot redraw.

use std::time::{Duration, Instant};

use memchr::memchr;

use crate::text::framer::{Block, End};

const INTERVAL: Duration = Duration::from_secs(5);

/// Nested bars move down with LF and come back with this, so some of their redraws end in LF.
const CURSOR_UP: &[u8] = b"\x1b[A";

#[derive(Default)]
pub struct Throttle {
    last_shown: Option<Instant>,
    /// The newest redraw, if it was not shown; else empty.
    pending: Vec<u8>,
    /// `pending` ended in LF, so it is a bar's final state unless an inner bar follows.
    pending_stays: bool,
    /// How many coming LFs only move the cursor back down.
    rows_up: usize,
}

impl Throttle {
    /// Most blocks are plain lines among plain lines, which `push` would pass on as they are.
    pub fn concerns(&self, block: Block) -> bool {
        block.end == End::Return || self.rows_up > 0 || !self.pending.is_empty() || block.text.ends_with(CURSOR_UP)
    }

    pub fn push(&mut self, mut block: Block, now: Instant, emit: &mut impl FnMut(Block)) {
        while self.rows_up > 0 {
            let Some(at) = memchr(b'\n', block.text) else { break };
            self.push(Block::new(&block.text[..at], End::Newline), now, emit);
            block.text = &block.text[at + 1..];
        }
        let (mut text, mut ups) = (block.text, 0);
        while let Some(rest) = text.strip_suffix(CURSOR_UP) {
            (text, ups) = (rest, ups + 1);
        }
        if ups > 0 && memchr(b'\n', text).is_some() {
            ups = 0;
        }
        if ups == 0 && self.pending_stays && self.rows_up == 0 {
            self.finish(emit);
        }
        self.rows_up += ups;
        let moves_down = block.end == End::Newline && self.rows_up > 0;
        self.rows_up -= usize::from(moves_down);
        if ups == 0 && !moves_down && block.end != End::Return {
            self.pending.clear();
            return emit(block);
        }
        if text.iter().all(|&byte| byte == b' ') {
            return;
        }
        self.pending.clear();
        self.pending.extend_from_slice(text);
        self.pending_stays = moves_down && ups == 0;
        if self.last_shown.is_none_or(|shown| now - shown >= INTERVAL) {
            self.last_shown = Some(now);
            self.finish(emit);
        }
    }

    pub fn finish(&mut self, emit: &mut impl FnMut(Block)) {
        if !self.pending.is_empty() {
            emit(Block::new(&self.pending, End::Return));
        }
        self.pending.clear();
        self.pending_stays = false;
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
        assert_eq!(shown(&[bars]), ["o0", "i0", "o2", "next"]);
    }
}
