//! The extension module. Only it and `playback` know PyO3.
//!
//! Only calls that wait release the GIL: beside a busy Python thread, getting it back takes 5 ms.
//! The others just take the engine's lock, whose holders never need the GIL.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
#[cfg(target_os = "linux")]
use std::{collections::HashMap, ffi::OsString};

use pyo3::exceptions::{PyKeyError, PyNotImplementedError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyList};

use crate::engine::{self, CrHandling, Destination, Ending, Event, Form, Mishap, Overflow, Reason, RouteSpec, Taken};
use crate::playback::{self, IndexRun};
use crate::sys::adopt;
use crate::sys::spare::Spare;

const FORMS: [(&str, Form); 7] = [
    ("exact", Form::Exact),
    ("shown", Form::Shown),
    ("lines", Form::Lines),
    ("hidden", Form::Hidden),
    ("labelled", Form::Labelled),
    ("text", Form::Text),
    ("json", Form::Json),
];

const CR_HANDLINGS: [(&str, CrHandling); 3] =
    [("timed", CrHandling::Timed), ("awaited", CrHandling::Awaited), ("kept", CrHandling::Kept)];

const REASONS: [(&str, Reason); 6] = [
    ("eof", Reason::Eof),
    ("grace", Reason::Grace),
    ("closed", Reason::Closed),
    ("missing", Reason::Missing),
    ("gap", Reason::Gap),
    ("error", Reason::Error),
];

/// Longer than any job, and short enough to add to an `Instant`.
const LONGEST_WAIT: f64 = 1e9;

fn named<T: Copy>(table: &[(&str, T)], name: &str) -> PyResult<T> {
    let entry = table.iter().find(|(known, _)| *known == name);
    entry.map(|(_, value)| *value).ok_or_else(|| PyValueError::new_err(format!("unknown: {name}")))
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(LONGEST_WAIT)).unwrap_or_default()
}

type Texts = Vec<PyBackedBytes>;

#[derive(FromPyObject)]
struct Route(usize, u32, String, Texts, PyBackedBytes, Texts, Texts, bool, Option<i64>, bool, String);

fn route_spec(route: Route) -> PyResult<RouteSpec> {
    let Route(queue, tag, form, prefix, newline, contains, exclude, throttle, file, confines_colors, returns) = route;
    let owned = |texts: Texts| texts.iter().map(|text| text.to_vec()).collect();
    Ok(RouteSpec {
        queue,
        tag,
        file: file.map(adopt),
        form: named(&FORMS, &form)?,
        prefix: owned(prefix),
        newline: newline.to_vec(),
        contains: owned(contains),
        exclude: owned(exclude),
        throttle,
        confines_colors,
        returns: named(&CR_HANDLINGS, &returns)?,
    })
}

/// The same exception, with the same number, as Python's own call would have raised.
fn os_error(error: io::Error) -> PyErr {
    const EPIPE: i32 = 32;
    let text = error.to_string();
    let text = text.split(" (os error").next().unwrap_or_default().to_owned();
    match error.raw_os_error() {
        _ if error.kind() == io::ErrorKind::BrokenPipe => PyOSError::new_err((EPIPE, text)),
        None if error.kind() == io::ErrorKind::Unsupported => PyNotImplementedError::new_err(text),
        Some(code) if cfg!(windows) => PyOSError::new_err((0, text, None::<i32>, code)),
        Some(code) => PyOSError::new_err((code, text)),
        None => PyOSError::new_err(text),
    }
}

type EventTuple = (&'static str, usize, u32, Option<PyErr>);

fn event_tuple(event: Event) -> EventTuple {
    match event {
        Event::Exited(id) => ("exited", id as usize, 0, None),
        Event::Ended(id, reason, error) => {
            let name = REASONS.iter().find(|(_, known)| *known == reason).map_or("error", |r| r.0);
            (name, id as usize, 0, error.map(os_error))
        }
        Event::CaughtUp => ("caught up", 0, 0, None),
        Event::Progress(queue) => ("progress", queue, 0, None),
        Event::WriteFailed(queue, tag, error) => ("write failed", queue, tag, Some(os_error(error))),
        Event::Mishaps(queue) => ("mishaps", queue, 0, None),
        Event::SpillFailed(queue, error) => ("spill failed", queue, 0, Some(os_error(error))),
        Event::Freed(queue) => ("freed", queue, 0, None),
        Event::Crashed(text) => ("crashed", 0, 0, Some(PyRuntimeError::new_err(text))),
    }
}

type MishapTuple = (&'static str, u32, u64, u64, Option<PyErr>);

fn mishap_tuple(mishap: Mishap) -> MishapTuple {
    match mishap {
        Mishap::Refused { tag, offset, size, error } => ("refused", tag, offset, size, Some(os_error(error))),
        Mishap::Emptied { tag, offset, position } => ("emptied", tag, offset, position, None),
    }
}

#[cfg(target_os = "linux")]
#[derive(FromPyObject)]
struct StartOptions(Option<HashMap<OsString, OsString>>, Option<OsString>, bool, Option<i32>);

#[cfg(target_os = "linux")]
#[derive(FromPyObject)]
struct ProcessSpec(u32, OsString, Vec<OsString>, HashMap<OsString, OsString>, String);

/// The pid, whether its exit is watched, and our ends of its pipes by name.
#[cfg(target_os = "linux")]
type Started = (u32, bool, HashMap<&'static str, i32>);

#[cfg(target_os = "linux")]
fn start_all(
    engine: &engine::Engine,
    spare: [i32; 4],
    common: StartOptions,
    starts: Vec<ProcessSpec>,
    done: &mut Vec<Started>,
) -> io::Result<()> {
    use crate::sys::spawn::{Input, Spawner};
    use std::os::fd::IntoRawFd;

    let StartOptions(variables, cwd, merges_stderr, watchdog) = common;
    let spawner = Spawner::new(variables.map(Vec::from_iter), cwd, merges_stderr, spare, watchdog)?;
    for ProcessSpec(process, program, args, own, stdin) in starts {
        let stdin = named(&[("null", Input::Null), ("pipe", Input::Pipe), ("inherited", Input::Inherited)], &stdin)?;
        let child = spawner.spawn(program, args, own.into_iter().collect(), stdin)?;
        let pipes = [("stdout", Some(child.stdout)), ("stderr", child.stderr), ("stdin", child.stdin)];
        let pipes = pipes.into_iter().filter_map(|(name, pipe)| Some((name, pipe?.into_raw_fd()))).collect();
        done.push((child.pid, engine.watch(process, child.pid), pipes));
    }
    Ok(())
}

#[pyclass(module = "rankpump._rust")]
#[derive(Default)]
struct Fold(engine::Fold, Vec<u8>);

#[pymethods]
impl Fold {
    fn add(&mut self, rank: u64, is_stderr: bool, prefix: &[u8], block: &[u8], when: f64, due: f64) {
        self.0.add(rank, is_stderr, prefix, block, when, due);
    }

    fn release<'py>(&mut self, py: Python<'py>, now: f64, read_before: f64, all_ranks: usize) -> Bound<'py, PyBytes> {
        let Self(fold, output) = self;
        output.clear();
        fold.release(now, read_before, all_ranks, output);
        PyBytes::new(py, output)
    }

    fn status(&self) -> (usize, Option<f64>) {
        (self.0.held, self.0.next_due())
    }
}

#[pyclass(frozen, module = "rankpump._rust")]
struct Engine(engine::Engine, Spare);

#[pymethods]
impl Engine {
    #[new]
    fn new(max_line: usize, spill_folder: PathBuf, thread_reader: bool, now: f64) -> PyResult<Self> {
        engine::Moment::advance_to(now);
        engine::Engine::new(max_line, spill_folder, thread_reader)
            .map(|engine| Self(engine, Spare::default()))
            .map_err(os_error)
    }

    fn open_queue(
        &self,
        overflow: &str,
        spill_limit: u64,
        destination: Option<String>,
        file: Option<i64>,
        drop_notice: Option<(PyBackedBytes, PyBackedBytes)>,
    ) -> PyResult<usize> {
        let destination = destination.map(|name| Destination { name, file: file.map(adopt) });
        let spill = Overflow::Spill { limit: spill_limit };
        let policies = [("spill", spill), ("block", Overflow::Block), ("drop", Overflow::Drop)];
        let drop_notice = drop_notice.map(|(before, after)| (before.to_vec(), after.to_vec()));
        self.0.open_queue(named(&policies, overflow)?, destination, drop_notice).map_err(os_error)
    }

    fn add_stream(&self, stream: u32, file: Option<i64>, routes: Vec<Route>, keep: usize, head: &[u8]) -> PyResult<()> {
        let file = file.map(adopt);
        let routes = routes.into_iter().map(route_spec).collect::<PyResult<_>>()?;
        self.0.add_stream(stream, file, routes, keep, head);
        Ok(())
    }

    #[pyo3(signature = (stream, data, is_new_file, when=None))]
    fn feed(&self, stream: u32, data: &[u8], is_new_file: bool, when: Option<f64>) -> bool {
        self.0.feed(stream, data, is_new_file, when)
    }

    fn play(&self, run: IndexRun) -> PyResult<(usize, Option<u32>)> {
        playback::play(&self.0, run)
    }

    fn end_streams(&self, streams: Vec<u32>, reason: &str, delay: f64, allowance: u64) -> PyResult<()> {
        self.0.end_streams(streams, named(&REASONS, reason)?, duration(delay), allowance);
        Ok(())
    }

    fn catch_up(&self, allowance: u64) {
        self.0.catch_up(allowance);
    }

    fn unroute(&self, stream: u32, queue: usize) {
        self.0.unroute(stream, queue);
    }

    fn receipt<'py>(
        &self,
        py: Python<'py>,
        stream: u32,
        limit: usize,
        forget: bool,
    ) -> PyResult<(u64, f64, Bound<'py, PyBytes>)> {
        let receipt = self.0.receipt(stream, limit, forget).ok_or_else(|| PyKeyError::new_err(stream))?;
        Ok((receipt.bytes_read, receipt.idle.as_secs_f64(), PyBytes::new(py, &receipt.kept)))
    }

    #[cfg(target_os = "linux")]
    fn start(&self, py: Python<'_>, common: StartOptions, starts: Vec<ProcessSpec>) -> (Vec<Started>, Option<PyErr>) {
        let mut done = Vec::new();
        let outcome = py.detach(|| self.1.lend(|spare| start_all(&self.0, spare, common, starts, &mut done)));
        (done, outcome.err().map(os_error))
    }

    /// It keeps the GIL. Beside a busy thread, getting that back would take 5 ms for each rank.
    #[cfg(target_os = "linux")]
    fn reap(&self, pid: i32) -> PyResult<Option<i32>> {
        crate::sys::spawn::reap(pid).map_err(os_error)
    }

    fn allow_long_pauses(&self, is_allowed: bool) {
        self.0.allow_long_pauses(is_allowed);
    }

    fn new_fold(&self) -> Fold {
        Fold::default()
    }

    fn is_plain(&self, data: &[u8]) -> bool {
        engine::is_plain(data)
    }

    fn label<'py>(&self, py: Python<'py>, block: &[u8], prefix: &[u8], newline: &[u8]) -> Bound<'py, PyBytes> {
        let mut lines = Vec::with_capacity(block.len() + block.len() / 2);
        engine::Labels::new(vec![prefix.to_vec()], newline.to_vec(), true).write(
            block,
            false,
            Ending::Newline,
            0.0,
            &mut lines,
        );
        PyBytes::new(py, &lines)
    }

    fn write_some(&self, py: Python<'_>, descriptor: i64, data: &[u8], start: usize) -> PyResult<usize> {
        let borrowed = std::mem::ManuallyDrop::new(adopt(descriptor));
        py.detach(|| engine::write_some(&borrowed, data.get(start..).unwrap_or_default())).map_err(os_error)
    }

    fn watch(&self, process: u32, pid: u32) -> bool {
        self.0.watch(process, pid)
    }

    fn events(&self, py: Python<'_>, timeout: Option<f64>) -> Vec<EventTuple> {
        py.detach(|| self.0.events(timeout.map(duration))).into_iter().map(event_tuple).collect()
    }

    fn wake(&self) {
        self.0.wake();
    }

    fn replace_file(&self, queue: usize, tag: u32, file: i64) {
        self.0.replace_file(queue, tag, adopt(file));
    }

    fn keep_index(&self, queue: usize, path: PathBuf, start: f64) {
        self.0.keep_index(queue, path, start);
    }

    fn keep_trying(&self, queue: usize) {
        self.0.keep_trying(queue);
    }

    fn take_mishaps(&self, queue: usize) -> Vec<MishapTuple> {
        self.0.take_mishaps(queue).into_iter().map(mishap_tuple).collect()
    }

    fn split_lines<'py>(&self, py: Python<'py>, data: &[u8]) -> PyResult<Bound<'py, PyList>> {
        let lines = PyList::empty(py);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', data) {
            lines.append(PyBytes::new(py, &data[start..end]))?;
            start = end + 1;
        }
        lines.reverse()?;
        Ok(lines)
    }

    fn put(&self, queue: usize, message: &[u8], line_break: &[u8]) {
        self.0.put(queue, message, line_break);
    }

    fn take<'py>(&self, py: Python<'py>, queue: usize, timeout: Option<f64>) -> PyResult<Option<Bound<'py, PyList>>> {
        let take = || self.0.take(queue, timeout.map(duration));
        let batch = match if timeout == Some(0.0) { take() } else { py.detach(take) } {
            Taken::Batch(batch) => batch,
            Taken::Nothing => return Ok(Some(PyList::empty(py))),
            Taken::Exhausted => return Ok(None),
        };
        let records = PyList::empty(py);
        for record in batch.records() {
            let head = record.head;
            records.append((head.kind as u8, head.tag, head.time, PyBytes::new(py, record.data)))?;
        }
        self.0.recycle(queue, batch);
        Ok(Some(records))
    }

    fn progress(&self, queue: usize, report_at: Option<u64>) -> (u64, u64, u64, bool) {
        let progress = self.0.progress(queue, report_at);
        (progress.accepted, progress.settled, progress.lost, progress.blocked)
    }

    fn taken_weight(&self, queue: usize) -> u64 {
        self.0.taken_weight(queue)
    }

    fn detach(&self, queue: usize, discard: bool) {
        self.0.detach(queue, discard);
    }

    fn free_queue(&self, queue: usize) {
        self.0.free_queue(queue);
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| {
            self.1.close();
            self.0.close();
        });
    }
}

/// The turn to write to one destination, as a context manager.
#[pyclass(frozen, module = "rankpump._rust")]
struct Turn(Arc<engine::Turn>);

#[pymethods]
impl Turn {
    #[new]
    fn new(destination: String) -> Self {
        Self(engine::Turn::for_destination(destination))
    }

    fn new_writer_id(&self) -> usize {
        self.0.new_writer_id()
    }

    #[getter]
    fn open_line(&self) -> usize {
        self.0.open_line.load(Relaxed)
    }

    #[setter]
    fn set_open_line(&self, writer: usize) {
        self.0.open_line.store(writer, Relaxed);
    }

    fn __enter__(&self, py: Python<'_>) {
        if let Some(ticket) = self.0.join() {
            py.detach(|| self.0.wait(ticket));
        }
    }

    #[pyo3(signature = (kind, error, traceback, /))]
    #[expect(unused_variables)]
    fn __exit__(&self, kind: Bound<'_, PyAny>, error: Bound<'_, PyAny>, traceback: Bound<'_, PyAny>) {
        self.0.pass_on();
    }
}

#[pymodule(gil_used = false)]
fn _rust(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Turn>()?;
    module.add_class::<Engine>()
}
