//! One output stream of one rank: counts its bytes, keeps the last, and hands them to its routes.

pub mod countdown;
pub mod moment;
pub mod pipe;
pub mod route;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Instant;

use crate::queue::Queue;
use crate::text::framer::{Block, Framer};
use crate::text::marker_filter::MarkerFilter;
use moment::Moment;
use route::{Form, Route, RouteSpec};

pub struct Stream {
    pub bytes_read: u64,
    pub last_read: Instant,
    /// The stream's last bytes, at most `keep` of them.
    pub kept: VecDeque<u8>,
    pub ended: bool,
    /// Its bytes come from the facade, not from a pipe.
    pub is_fed: bool,
    /// When the bytes that were last fed had been read, if they come from a log.
    pub time_given: Option<f64>,
    keep: usize,
    framer: Framer,
    routes: Vec<Route>,
    /// The markers still to hide, each with the queue of the route that gets its line.
    filters: Vec<(MarkerFilter, usize)>,
}

impl Stream {
    pub fn new(specs: Vec<RouteSpec>, keep: usize, max_line: usize, queues: &mut [Queue]) -> Self {
        let hiding = specs.iter().filter(|spec| spec.form == Form::Hidden);
        let filters = hiding.map(|s| (MarkerFilter::new(s.contains.concat(), max_line), s.queue)).collect();
        let route = |spec: RouteSpec| {
            let queue = &mut queues[spec.queue];
            Route::new(spec, queue)
        };
        Self {
            bytes_read: 0,
            last_read: Instant::now(),
            kept: VecDeque::new(),
            ended: false,
            is_fed: false,
            time_given: None,
            keep,
            framer: Framer::new(max_line),
            routes: specs.into_iter().map(route).collect(),
            filters,
        }
    }

    pub fn now(&self) -> Moment {
        let now = Moment::now();
        Moment { unix: self.time_given.unwrap_or(now.unix), ..now }
    }

    pub fn is_paused(&self, queues: &[Queue]) -> bool {
        self.routes.iter().any(|route| queues[route.queue].pauses_streams())
    }

    pub fn unroute(&mut self, queue: usize, queues: &mut [Queue]) {
        self.routes.retain(|route| route.queue != queue);
        self.deliver(&[], false, Moment::now(), queues);
    }

    pub fn push(&mut self, data: &[u8], now: Moment, queues: &mut [Queue]) {
        if data.is_empty() || self.ended {
            return;
        }
        self.bytes_read += data.len() as u64;
        self.last_read = now.instant;
        let newest = &data[data.len().saturating_sub(self.keep)..];
        self.kept.drain(..(self.kept.len() + newest.len()).saturating_sub(self.keep));
        let needed = self.kept.len() + newest.len();
        if needed > self.kept.capacity() {
            // Left to itself it would double past `keep`, and a ring comes to use all of its capacity.
            self.kept.reserve_exact((2 * needed).min(self.keep) - self.kept.len());
        }
        self.kept.extend(newest);
        self.deliver(data, false, now, queues);
    }

    /// Gives the routes the unfinished line.
    pub fn break_line(&mut self, queues: &mut [Queue]) {
        self.deliver(&[], true, self.now(), queues);
    }

    pub fn finish(&mut self, queues: &mut [Queue]) {
        self.break_line(queues);
        let now = self.now();
        for mut route in std::mem::take(&mut self.routes) {
            route.finish(now, &mut queues[route.queue]);
        }
        self.ended = true;
    }

    fn deliver(&mut self, data: &[u8], last: bool, now: Moment, queues: &mut [Queue]) {
        let mut shown = Cow::Borrowed(data);
        self.filters.retain_mut(|(filter, queue)| {
            let (mut route, queue) = (self.routes.iter_mut().find(|route| route.queue == *queue), &mut queues[*queue]);
            if route.as_ref().is_none_or(|route| queue.latched.contains(&route.tag)) {
                filter.give_up();
            }
            shown = Cow::Owned(filter.push(&shown, last, &mut |line| {
                if let Some(route) = &mut route {
                    queue.latched.insert(route.tag ^ 1);
                    route.push_block(line, now, queue);
                }
            }));
            !filter.is_done()
        });
        for route in &mut self.routes {
            match route.form {
                Form::Exact => route.push_bytes(data, now, &mut queues[route.queue]),
                Form::Shown => route.push_bytes(&shown, now, &mut queues[route.queue]),
                _ => {}
            }
        }
        if self.routes.iter().any(Route::takes_lines) {
            let mut emit = |block: Block| {
                for route in self.routes.iter_mut().filter(|route| route.takes_lines()) {
                    route.push_block(block, now, &mut queues[route.queue]);
                }
            };
            self.framer.push(&shown, &mut emit);
            if last {
                self.framer.finish(&mut emit);
            }
        }
    }
}
