//! Cuts a stream's bytes into lines. It does no I/O, and its lines depend on the bytes alone.

use memchr::{memchr, memchr_iter, memchr2, memrchr};

/// The longest UTF-8 character must fit in one piece.
pub const SMALLEST_MAX_LINE: usize = 4;

/// A stream gives back the room that an unusually long line took.
const KEPT_CAPACITY: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Newline,
    /// A lone CR: the text is a redraw.
    Return,
    /// A piece of a long line, more of which follows.
    Cut,
    /// The stream has ended, or goes on in a new file.
    Unfinished,
}

/// One line, or with `End::Newline` several, joined by LF. The last ending is not in `text`.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    pub text: &'a [u8],
    pub end: End,
}

impl<'a> Block<'a> {
    pub fn new(text: &'a [u8], end: End) -> Self {
        Self { text, end }
    }

    pub fn lines(self) -> impl Iterator<Item = &'a [u8]> {
        let mut start = 0;
        let ends = memchr_iter(b'\n', self.text).chain([self.text.len()]);
        ends.map(move |end| &self.text[std::mem::replace(&mut start, end + 1)..end])
    }

    /// What losing this block counts for: its text, and one byte for an ending.
    pub fn weight(self) -> usize {
        self.text.len() + usize::from(matches!(self.end, End::Newline | End::Return))
    }
}

pub struct Framer {
    max_line: usize,
    /// No byte is left out: a CR that does not end a line by itself stays in the text, and empty redraws are given.
    keeps_returns: bool,
    /// The unfinished line: no LF, and at most `max_line` bytes.
    held: Vec<u8>,
    /// CRs came after `held`. The next other byte tells a CRLF from a redraw.
    returned: bool,
}

impl Framer {
    pub fn new(max_line: usize) -> Self {
        Self { max_line: max_line.max(SMALLEST_MAX_LINE), keeps_returns: false, held: Vec::new(), returned: false }
    }

    pub fn keeping_returns(max_line: usize) -> Self {
        Self { keeps_returns: true, ..Self::new(max_line) }
    }

    pub fn push(&mut self, mut data: &[u8], emit: &mut impl FnMut(Block)) {
        while let Some(&first) = data.first() {
            if self.returned && matches!(first, b'\r' | b'\n') {
                self.push_plain(if self.keeps_returns { b"\r" } else { b"" }, emit);
            } else if self.cr_line().is_some() {
                self.release(End::Return, emit);
            }
            self.returned = first == b'\r';
            if self.returned {
                data = &data[1..];
                continue;
            }
            let (plain, rest) = data.split_at(memchr(b'\r', data).unwrap_or(data.len()));
            self.push_plain(plain, emit);
            data = rest;
        }
    }

    pub fn finish(&mut self, emit: &mut impl FnMut(Block)) {
        if !self.held.is_empty() || self.cr_line().is_some() {
            self.release(if self.returned { End::Return } else { End::Unfinished }, emit);
        }
        self.held = Vec::new();
        self.returned = false;
    }

    /// The line that is held only until the next byte shows whether its CR is half of a CRLF.
    pub fn cr_line(&self) -> Option<&[u8]> {
        (self.returned && (self.keeps_returns || !self.held.is_empty())).then_some(&self.held)
    }

    /// How much of `data` can be pushed while at most one line comes out.
    pub fn step(&self, data: &[u8]) -> usize {
        let window = if self.returned { &data[..1] } else { self.window(data) };
        memchr2(b'\r', b'\n', window).map_or(window.len(), |at| at + 1)
    }

    /// How many of the last bytes pushed belong to the unfinished line; unknown after a CR.
    pub fn unfinished(&self) -> Option<usize> {
        (!self.returned).then_some(self.held.len())
    }

    /// The start of `data` in which every line that ends is short enough.
    fn window<'a>(&self, data: &'a [u8]) -> &'a [u8] {
        let room = self.max_line - self.held.len();
        &data[..data.len().min(room.saturating_add(1))]
    }

    fn push_plain(&mut self, mut data: &[u8], emit: &mut impl FnMut(Block)) {
        while !data.is_empty() {
            let window = self.window(data);
            let find = if self.held.is_empty() { memrchr } else { memchr };
            let Some(at) = find(b'\n', window) else {
                self.held.extend_from_slice(window);
                data = &data[window.len()..];
                self.cut_if_long(emit);
                continue;
            };
            if self.held.is_empty() {
                emit(Block::new(&data[..at], End::Newline));
            } else {
                self.held.extend_from_slice(&data[..at]);
                self.release(End::Newline, emit);
            }
            data = &data[at + 1..];
        }
    }

    fn cut_if_long(&mut self, emit: &mut impl FnMut(Block)) {
        if self.held.len() <= self.max_line {
            return;
        }
        let is_continuation = |at: usize| self.held[at] & 0xC0 == 0x80;
        let mut nearby = (self.max_line - 3..=self.max_line).rev();
        let cut = nearby.find(|&at| !is_continuation(at)).unwrap_or(self.max_line);
        emit(Block::new(&self.held[..cut], End::Cut));
        self.held.drain(..cut);
    }

    fn release(&mut self, end: End, emit: &mut impl FnMut(Block)) {
        emit(Block::new(&self.held, end));
        self.held.clear();
        self.held.shrink_to(KEPT_CAPACITY);
    }
}

/// Every line of `chunks`, for the tests and the fuzz target.
pub fn frame<'a>(chunks: impl Iterator<Item = &'a [u8]>, max_line: usize) -> Vec<(Vec<u8>, End)> {
    let mut lines = Vec::new();
    let mut collect = |block: Block| lines.extend(block.lines().map(|l| (l.to_vec(), block.end)));
    let mut framer = Framer::new(max_line);
    chunks.for_each(|chunk| framer.push(chunk, &mut collect));
    framer.finish(&mut collect);
    lines
}

#[cfg(test)]
mod tests {
    use super::End::{Cut, Newline, Return, Unfinished};
    use super::*;
    use proptest::prelude::*;

    fn check(data: &str, max_line: usize, expected: &[(&str, End)]) {
        let expected: Vec<_> = expected.iter().map(|&(text, end)| (text.into(), end)).collect();
        for size in [1, usize::MAX] {
            assert_eq!(frame(data.as_bytes().chunks(size), max_line), expected, "by {size}");
        }
    }

    #[test]
    fn returns_before_a_newline_belong_to_the_ending() {
        check("a\r\nb\r\r\n\r\n", 80, &[("a", Newline), ("b", Newline), ("", Newline)]);
    }

    #[test]
    fn a_lone_return_ends_a_redraw_and_empty_ones_are_skipped() {
        check("\r1\r\r2\r3\n4\r", 80, &[("1", Return), ("2", Return), ("3", Newline), ("4", Return)]);
    }

    #[test]
    fn a_long_line_comes_in_pieces_and_one_at_the_limit_is_whole() {
        check("abcd\nabcdefghi", 4, &[("abcd", Newline), ("abcd", Cut), ("efgh", Cut), ("i", Unfinished)]);
    }

    #[test]
    fn no_piece_splits_a_character() {
        check("a🙂b\n", 4, &[("a", Cut), ("🙂", Cut), ("b", Newline)]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn lines_do_not_depend_on_chunks(
            data in prop::collection::vec(prop_oneof![Just(b'\n'), Just(b'\r'), any::<u8>(), any::<u8>()], 0..200),
            size in 1..40usize,
            max_line in 4..20usize,
        ) {
            let lines = frame(data.chunks(size), max_line);
            prop_assert_eq!(&lines, &frame(data.chunks(1), max_line));
            prop_assert!(lines.iter().all(|(text, _)| text.len() <= max_line));
            let text: Vec<u8> = data.iter().copied().filter(|b| !b"\r\n".contains(b)).collect();
            prop_assert_eq!(lines.into_iter().flat_map(|(text, _)| text).collect::<Vec<_>>(), text);
        }

        #[test]
        fn a_framer_that_keeps_returns_leaves_no_byte_out(
            data in prop::collection::vec(prop_oneof![Just(b'\n'), Just(b'\r'), any::<u8>()], 0..200),
            size in 1..40usize,
            max_line in 4..20usize,
        ) {
            let (mut framer, mut joined) = (Framer::keeping_returns(max_line), Vec::new());
            let mut join = |block: Block| {
                joined.extend(block.text);
                joined.extend((block.end == Newline).then_some(b'\n').or((block.end == Return).then_some(b'\r')));
            };
            data.chunks(size).for_each(|chunk| framer.push(chunk, &mut join));
            framer.finish(&mut join);
            prop_assert_eq!(joined, data);
        }

        #[test]
        fn pieces_of_valid_text_are_valid(text in ".{0,60}", max_line in 4..12usize) {
            for (piece, _) in frame(text.as_bytes().chunks(7), max_line) {
                prop_assert!(str::from_utf8(&piece).is_ok());
            }
        }
    }
}
