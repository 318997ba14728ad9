//! One stream's way into one queue: which lines go there, and in what form.

use std::fs::File;

use memchr::memchr;

use crate::queue::batch::{Head, Kind};
use crate::queue::{OpenLine, Queue};
use crate::stream::moment::Moment;
use crate::text::colors::ColorState;
use crate::text::filter::LineFilter;
use crate::text::format::{Ending, Labels, write_json};
use crate::text::framer::{Block, End};
use crate::text::throttle::Throttle;

const TICKS_PER_SECOND: f64 = 100.0;

/// `rankpump._engine.interface.Route` describes the forms and the fields of `RouteSpec`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Exact,
    Shown,
    Lines,
    Hidden,
    Labelled,
    Text,
    Json,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CrHandling {
    #[default]
    Timed,
    Awaited,
    Kept,
}

#[derive(Default)]
pub struct RouteSpec {
    pub queue: usize,
    pub tag: u32,
    pub form: Form,
    pub prefix: Vec<Vec<u8>>,
    pub newline: Vec<u8>,
    pub contains: Vec<Vec<u8>>,
    pub exclude: Vec<Vec<u8>>,
    pub throttle: bool,
    pub file: Option<File>,
    pub confines_colors: bool,
    pub returns: CrHandling,
}

enum Encoder {
    Records,
    Labels(Labels, Option<ColorState>),
    Json(Vec<u8>),
}

impl Encoder {
    fn write(&mut self, block: Block, is_continued: bool, ending: Ending, time: f64, out: &mut Vec<u8>) {
        match self {
            Self::Labels(labels, None) => labels.write(block.text, is_continued, ending, time, out),
            Self::Labels(labels, Some(colors)) => {
                labels.write(&colors.confine(block.text), is_continued, ending, time, out)
            }
            Self::Json(fields) => write_json(fields, block, time, out),
            Self::Records => {
                out.extend_from_slice(block.text);
                out.extend((block.end == End::Newline).then_some(b'\n'));
            }
        }
    }
}

/// Where a byte route stands in its line, so that a queue that drops loses whole lines.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    LineStart,
    InKeptLine,
    InDroppedLine,
}

pub struct Route {
    pub queue: usize,
    pub form: Form,
    pub tag: u32,
    pub returns: CrHandling,
    /// The first line of the next block has been delivered already, by `push_early`.
    is_ahead: bool,
    filter: LineFilter,
    throttle: Option<Throttle>,
    outlet: Outlet,
    position: Position,
    /// The queue's consumer must learn of the stream's end: Python, or a writer with a file to close.
    announces_end: bool,
}

impl Route {
    pub fn new(spec: RouteSpec, queue: &mut Queue) -> Self {
        let encoder = match spec.form {
            Form::Labelled | Form::Text => Encoder::Labels(
                Labels::new(spec.prefix, spec.newline, spec.form == Form::Text),
                spec.confines_colors.then(ColorState::default),
            ),
            Form::Json => Encoder::Json(spec.prefix.concat()),
            _ => Encoder::Records,
        };
        let announces_end = spec.file.is_some() || !queue.has_writer;
        if let Some(file) = spec.file {
            queue.attach(spec.tag, file);
        }
        queue.route_count += 1;
        queue.keeps_endings |= spec.returns == CrHandling::Kept;
        Self {
            queue: spec.queue,
            form: spec.form,
            tag: spec.tag,
            returns: spec.returns,
            is_ahead: false,
            filter: LineFilter::new(&spec.contains, &spec.exclude),
            throttle: spec.throttle.then(Throttle::default),
            outlet: Outlet {
                route: queue.route_count,
                tag: spec.tag,
                encoder,
                keeps_endings: spec.returns == CrHandling::Kept,
            },
            position: Position::LineStart,
            announces_end,
        }
    }

    pub fn takes_lines(&self) -> bool {
        !matches!(self.form, Form::Exact | Form::Shown | Form::Hidden)
    }

    pub fn push_bytes(&mut self, data: &[u8], now: Moment, queue: &mut Queue) {
        let Some(&last) = data.last() else { return };
        let line_end = || memchr(b'\n', data).map(|at| at + 1);
        let kept = match (queue.is_dropping(), self.position) {
            (false, Position::InDroppedLine) => line_end().unwrap_or(data.len())..data.len(),
            (false, _) => 0..data.len(),
            (true, Position::InKeptLine) => 0..line_end().unwrap_or(0),
            (true, _) => 0..0,
        };
        self.position = match last {
            b'\n' => Position::LineStart,
            _ if kept.contains(&(data.len() - 1)) => Position::InKeptLine,
            _ => Position::InDroppedLine,
        };
        queue.count_dropped(data.len() - kept.len());
        if !kept.is_empty() {
            let head = self.outlet.head(Kind::Bytes, now, queue);
            queue.is_mid_line = data[kept.end - 1] != b'\n';
            queue.push(head, kept.len(), |out| out.extend_from_slice(&data[kept]));
        }
    }

    /// Delivers a line that ends in CR before the framer does. The framer's copy of it is then skipped.
    pub fn push_early(&mut self, line: Block, now: Moment, queue: &mut Queue) {
        if !self.is_ahead {
            self.push_block(line, now, queue);
            self.is_ahead = true;
        }
    }

    pub fn push_block(&mut self, mut block: Block, now: Moment, queue: &mut Queue) {
        let mut enqueue = |block: Block| self.outlet.enqueue(block, now, queue);
        if std::mem::take(&mut self.is_ahead) {
            // If an LF came after all, the line was no redraw, and must not be thinned out.
            if let Some(throttle) = self.throttle.as_mut().filter(|_| block.end == End::Newline) {
                throttle.finish(&mut enqueue);
            }
            let Some(first_end) = memchr(b'\n', block.text) else { return };
            block.text = &block.text[first_end + 1..];
        }
        self.filter.push(block, &mut |block| match &mut self.throttle {
            Some(throttle) => throttle.push(block, now.instant, &mut enqueue),
            None => enqueue(block),
        });
    }

    pub fn finish(&mut self, now: Moment, queue: &mut Queue) {
        if let Some(throttle) = &mut self.throttle {
            throttle.finish(&mut |block| self.outlet.enqueue(block, now, queue));
        }
        if self.announces_end {
            queue.push(self.outlet.head(Kind::End, now, queue), 0, |_| ());
        }
    }
}

/// Turns the lines that a route has chosen into its queue's records.
struct Outlet {
    route: u64,
    tag: u32,
    encoder: Encoder,
    keeps_endings: bool,
}

impl Outlet {
    fn enqueue(&mut self, block: Block, now: Moment, queue: &mut Queue) {
        // A console that groups by rank keeps the two streams of each together. Any other has only tag 0.
        let place = self.tag >> 1;
        let open = if queue.open_lines.is_empty() { None } else { queue.open_lines.remove(&place) };
        let is_continued = open.as_ref().is_some_and(|line| line.route == Some(self.route) && !queue.is_dropping());
        if let Some(line) = open.filter(|_| !is_continued) {
            queue.push(self.head(Kind::Bytes, now, queue), 0, |out| out.extend(line.newline));
        }
        if queue.is_dropping() {
            return queue.count_dropped(block.weight());
        }
        let mut ending = Ending::Newline;
        if let Encoder::Labels(labels, _) = &self.encoder {
            ending = match block.end {
                End::Return if self.keeps_endings => Ending::Return,
                End::Cut | End::Unfinished if self.keeps_endings => Ending::Open,
                End::Cut if labels.joins_pieces() => Ending::Open,
                _ => Ending::Newline,
            };
            if ending == Ending::Open {
                let route = (block.end == End::Cut).then_some(self.route);
                queue.open_lines.insert(place, OpenLine { route, newline: labels.newline().to_vec() });
            }
        }
        let kind = match (&self.encoder, block.end) {
            (Encoder::Records, End::Newline) => Kind::Lines,
            (Encoder::Records, End::Return) => Kind::Redraw,
            (Encoder::Records, End::Cut) => Kind::Piece,
            (Encoder::Records, End::Unfinished) => Kind::Unfinished,
            _ => Kind::Bytes,
        };
        queue.push(self.head(kind, now, queue), block.weight(), |out| {
            self.encoder.write(block, is_continued, ending, now.unix, out);
        });
    }

    fn head(&self, kind: Kind, now: Moment, queue: &Queue) -> Head {
        let time = match queue.index_start {
            Some(start) => ((now.unix - start) * TICKS_PER_SECOND).floor(),
            // Other writers need no time, and without one the reads of many ranks join into one write.
            None if queue.has_writer => 0.0,
            None => now.unix,
        };
        Head { kind, tag: self.tag, time }
    }
}
