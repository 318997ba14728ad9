//! The Rust engine: it reads, frames, labels, filters, queues and writes, and never takes the GIL.
//!
//! `engine` has the operations that the Python facade calls. docs/architecture.md has the map.

mod batch;
mod countdown;
pub mod engine;
mod format;
pub mod framer;
mod gate;
mod pipe;
#[cfg(feature = "python")]
mod python;
mod queue;
mod reader;
mod route;
mod spill;
mod state;
mod stream;
#[allow(unsafe_code)]
mod sys;
mod throttle;
mod writer;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, cases: 2000, failure_persistence: None, ..Default::default() }
}
