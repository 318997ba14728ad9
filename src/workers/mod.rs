//! The engine's threads: one reader, and for each queue a writer and a spiller if it needs them.

pub mod gathering;
pub mod index;
pub mod reader;
pub mod spiller;
pub mod turn;
pub mod writer;
