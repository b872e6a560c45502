//! An InfiniBand subnet with no I/O and no clock.

pub mod topology;
