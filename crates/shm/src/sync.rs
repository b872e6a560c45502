//! The atomics of the lock-free protocols, which loom replaces to check them.

#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[cfg(loom)]
pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
