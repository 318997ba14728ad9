//! Chooses a stream's lines by the text that a person sees in them.

use std::borrow::Cow;

use memchr::memmem::Finder;

use crate::text::escapes::visible;
use crate::text::framer::{Block, End};

/// So much of a long line is searched again with its next piece, for a text that lies across the cut.
const OVERLAP: usize = 4096;

/// What is known of a line that comes in pieces. Memory is bounded, so a match counts only from its own piece on.
#[derive(Default)]
struct LongLine {
    tail: Vec<u8>,
    is_named: bool,
    is_excluded: bool,
    was_shown: bool,
}

pub struct LineFilter {
    contains: Vec<Finder<'static>>,
    exclude: Vec<Finder<'static>>,
    long_line: Option<LongLine>,
}

impl LineFilter {
    pub fn new(contains: &[Vec<u8>], exclude: &[Vec<u8>]) -> Self {
        let finders = |texts: &[Vec<u8>]| texts.iter().map(|text| Finder::new(text).into_owned()).collect();
        Self { contains: finders(contains), exclude: finders(exclude), long_line: None }
    }

    pub fn push(&mut self, block: Block, emit: &mut impl FnMut(Block)) {
        if self.contains.is_empty() && self.exclude.is_empty() {
            return emit(block);
        }
        let seen = visible(block.text);
        let mut seen_lines = matches!(seen, Cow::Owned(_)).then(|| Block::new(&seen, block.end).lines());
        for line in block.lines() {
            let seen = seen_lines.as_mut().and_then(Iterator::next).unwrap_or(line);
            if block.end == End::Cut || self.long_line.is_some() {
                self.push_piece(Block::new(line, block.end), emit);
            } else if self.names(seen) && !self.excludes(seen) {
                emit(Block::new(line, block.end));
            }
        }
    }

    fn push_piece(&mut self, piece: Block, emit: &mut impl FnMut(Block)) {
        let mut line = self.long_line.take().unwrap_or_default();
        let text = [&line.tail, piece.text].concat();
        let seen = visible(&text);
        line.is_named |= self.names(&seen);
        line.is_excluded |= self.excludes(&seen);
        if line.is_named && !line.is_excluded {
            line.was_shown = true;
            emit(piece);
        } else if line.was_shown && piece.end != End::Cut {
            // The pieces that were shown still need their ending.
            emit(Block::new(b"", piece.end));
        }
        line.tail = text[text.len().saturating_sub(OVERLAP)..].to_vec();
        self.long_line = (piece.end == End::Cut).then_some(line);
    }

    fn names(&self, seen: &[u8]) -> bool {
        self.contains.is_empty() || self.contains.iter().any(|text| text.find(seen).is_some())
    }

    fn excludes(&self, seen: &[u8]) -> bool {
        self.exclude.iter().any(|text| text.find(seen).is_some())
    }
}
