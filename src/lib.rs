//! The Rust engine: it reads, frames, labels, filters, queues and writes, and never takes the GIL.
//!
//! `engine` has the operations that the Python facade calls. docs/architecture.md has the map.

pub mod engine;
mod event;
#[cfg(feature = "python")]
mod playback;
#[cfg(feature = "python")]
mod python;
mod queue;
mod queues;
mod shared;
mod stream;
#[allow(unsafe_code)]
mod sys;
mod text;
mod workers;

/// Public for the fuzz target.
pub use text::framer;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, cases: 2000, failure_persistence: None, ..Default::default() }
}
