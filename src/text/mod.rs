//! What is done to a stream's bytes on their way to a queue. Nothing here does I/O or takes a lock.

pub mod colors;
pub mod escapes;
pub mod filter;
pub mod fold;
pub mod format;
pub mod framer;
pub mod letters;
pub mod marker_filter;
pub mod throttle;
