//! An InfiniBand subnet with no I/O and no clock.

pub mod topology;

pub mod agent;
pub mod counters;
pub mod mad;
pub mod port;
pub mod switch;

mod ethernet;
mod fabric;
mod link;
mod manager;
mod path;
mod sa;

pub use ethernet::Interface;
pub use fabric::{Event, Fabric, Options};
pub use path::{Cause, Dropped, Heading, Path};
