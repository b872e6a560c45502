//! The InfiniBand transport between two ends, in simulated time.

mod errors;
mod loss;
mod pair;
mod short;
