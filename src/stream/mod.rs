//! One output stream of one rank: counts its bytes, keeps the last, and hands them to its routes.

pub mod countdown;
pub mod moment;
pub mod pipe;
pub mod route;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Instant;

use crate::queues::Queues;
use crate::text::framer::{Block, End, Framer};
use crate::text::marker_filter::MarkerFilter;
use moment::Moment;
use route::{CrHandling, Form, Route, RouteSpec};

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
    /// For the routes that keep CRs.
    exact_framer: Framer,
    routes: Vec<Route>,
    /// The markers still to hide, each with the queue of the route that gets its line.
    filters: Vec<(MarkerFilter, usize)>,
}

impl Stream {
    pub fn new(specs: Vec<RouteSpec>, keep: usize, max_line: usize, queues: &mut Queues) -> Self {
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
            exact_framer: Framer::keeping_returns(max_line),
            routes: specs.into_iter().map(route).collect(),
            filters,
        }
    }

    pub fn now(&self) -> Moment {
        let now = Moment::now();
        Moment { unix: self.time_given.unwrap_or(now.unix), ..now }
    }

    pub fn is_paused(&self, queues: &Queues) -> bool {
        self.routes.iter().any(|route| queues[route.queue].pauses_streams())
    }

    pub fn unroute(&mut self, queue: usize, queues: &mut Queues) {
        self.routes.retain(|route| route.queue != queue);
        self.deliver(&[], false, Moment::now(), queues);
    }

    pub fn push(&mut self, data: &[u8], now: Moment, queues: &mut Queues) {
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
    pub fn break_line(&mut self, queues: &mut Queues) {
        self.deliver(&[], true, self.now(), queues);
    }

    /// Says whether it has a line that ends in CR. One that is played back from a log can wait for its next byte.
    pub fn holds_cr_line(&self) -> bool {
        self.time_given.is_none() && self.framer.cr_line().or(self.exact_framer.cr_line()).is_some()
    }

    /// Gives the routes that line, without waiting for the next byte.
    pub fn deliver_cr_line(&mut self, queues: &mut Queues) {
        let now = self.now();
        if let Some(text) = self.framer.cr_line() {
            for route in
                self.routes.iter_mut().filter(|route| route.takes_lines() && route.returns == CrHandling::Timed)
            {
                route.push_early(Block::new(text, End::Return), now, &mut queues[route.queue]);
            }
        }
        if self.exact_framer.cr_line().is_some() {
            let (keeps_returns, last) = (true, true);
            self.frame(keeps_returns, &[], last, now, queues);
        }
    }

    pub fn finish(&mut self, queues: &mut Queues) {
        self.break_line(queues);
        let now = self.now();
        for mut route in std::mem::take(&mut self.routes) {
            route.finish(now, &mut queues[route.queue]);
        }
        self.filters.clear();
        self.ended = true;
    }

    fn deliver(&mut self, data: &[u8], last: bool, now: Moment, queues: &mut Queues) {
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
        for keeps_returns in [false, true] {
            self.frame(keeps_returns, &shown, last, now, queues);
        }
    }

    /// Cuts `data` into lines with one of the two framers, for the routes that want that one's.
    fn frame(&mut self, keeps_returns: bool, data: &[u8], last: bool, now: Moment, queues: &mut Queues) {
        let wants = |route: &Route| route.takes_lines() && (route.returns == CrHandling::Kept) == keeps_returns;
        if self.routes.iter().any(wants) {
            let mut emit = |block: Block| {
                for route in self.routes.iter_mut().filter(|route| wants(route)) {
                    route.push_block(block, now, &mut queues[route.queue]);
                }
            };
            let framer = if keeps_returns { &mut self.exact_framer } else { &mut self.framer };
            framer.push(data, &mut emit);
            if last {
                framer.finish(&mut emit);
            }
        }
    }
}
