//! The whole engine on real pipes, with each reader that the platform has.

use std::io::{PipeWriter, Write};

use super::*;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));

fn with_each_reader(overflow: Overflow, test: impl Fn(&Engine, PipeWriter)) {
    for thread_reader in [false, true] {
        let engine = Engine::new(1 << 20, std::env::temp_dir(), thread_reader).unwrap();
        let queue = engine.open_queue(overflow, None, None).unwrap();
        let (read_end, write_end) = io::pipe().unwrap();
        #[cfg(unix)]
        let file = std::os::fd::OwnedFd::from(read_end).into();
        #[cfg(windows)]
        let file = std::os::windows::io::OwnedHandle::from(read_end).into();
        engine.add_stream(7, Some(file), vec![RouteSpec { queue, ..Default::default() }], 4, b"");
        test(&engine, write_end);
        engine.close();
    }
}

fn wait_for_end(engine: &Engine) -> Reason {
    loop {
        let events = engine.events(PATIENCE);
        assert!(!events.is_empty(), "the stream did not end");
        for event in events {
            if let Event::Ended(7, reason, _) = event {
                return reason;
            }
        }
    }
}

fn take_all(engine: &Engine) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Taken::Batch(batch) = engine.take(0, PATIENCE) {
        batch.records().for_each(|record| bytes.extend_from_slice(record.data));
        if batch.records().any(|record| record.head.kind == Kind::End) {
            return bytes;
        }
    }
    panic!("the queue never saw the stream's end");
}

fn numbered_lines() -> Vec<u8> {
    (0..12_000).flat_map(|number| format!("{number:0999}\n").into_bytes()).collect()
}

#[test]
fn data_and_close_together_give_both() {
    with_each_reader(Overflow::Block, |engine, mut pipe| {
        pipe.write_all(b"last words").unwrap();
        drop(pipe);
        assert_eq!(wait_for_end(engine), Reason::Eof);
        assert_eq!(take_all(engine), b"last words");
        assert_eq!(engine.receipt(7, usize::MAX, true).unwrap().kept, b"ords");
    });
}

#[test]
fn a_held_pipe_ends_at_its_deadline_with_what_was_in_it() {
    with_each_reader(Overflow::Block, |engine, mut pipe| {
        pipe.write_all(b"hi").unwrap();
        engine.end_streams(vec![7], Reason::Grace, Duration::ZERO, 1 << 20);
        assert_eq!(wait_for_end(engine), Reason::Grace);
        assert_eq!(take_all(engine), b"hi");
    });
}

#[test]
fn an_unread_queue_spills_and_keeps_its_order() {
    let lines = numbered_lines();
    with_each_reader(Overflow::Spill { limit: 1 << 30 }, |engine, mut pipe| {
        pipe.write_all(&lines).unwrap();
        drop(pipe);
        assert!(take_all(engine) == lines);
    });
}

#[test]
fn an_unread_queue_drops_whole_lines_and_counts_them() {
    let lines = numbered_lines();
    with_each_reader(Overflow::Drop, |engine, mut pipe| {
        pipe.write_all(&lines).unwrap();
        drop(pipe);
        wait_for_end(engine);
        let (kept, lost) = (take_all(engine).len(), engine.progress(0, None).lost as usize);
        assert!(lost > 0);
        assert_eq!((kept + lost, kept % 1000), (lines.len(), 0));
    });
}

#[test]
fn a_panic_becomes_an_event() {
    with_each_reader(Overflow::Block, |engine, _pipe| {
        engine.shared.spawn(&mut engine.shared.lock(), "doomed", |_| panic!("boom")).unwrap();
        assert!(matches!(&engine.events(PATIENCE)[..], [Event::Crashed(text)] if text == "boom"));
    });
}
