//! However the bytes are cut into reads, the framer gives the same lines, and they have all the text.

#![no_main]

use libfuzzer_sys::fuzz_target;
use rankpump::framer::{End, SMALLEST_MAX_LINE, frame};

fuzz_target!(|input: (u8, Vec<&[u8]>)| {
    let (max_line, chunks) = (SMALLEST_MAX_LINE + usize::from(input.0), input.1);
    let data = chunks.concat();
    let lines = frame(chunks.into_iter(), max_line);
    assert_eq!(lines, frame(data.chunks(1), max_line));

    let text = data.iter().filter(|byte| !b"\r\n".contains(byte));
    assert!(lines.iter().flat_map(|(line, _)| line).eq(text));
    let newlines = data.iter().filter(|&&byte| byte == b'\n').count();
    assert_eq!(lines.iter().filter(|(_, end)| *end == End::Newline).count(), newlines);
    let is_utf8 = str::from_utf8(&data).is_ok();
    for (line, end) in &lines {
        assert!(line.len() <= max_line && (*end == End::Newline || !line.is_empty()));
        assert!(!is_utf8 || str::from_utf8(line).is_ok());
    }
});
