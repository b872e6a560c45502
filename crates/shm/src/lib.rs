//! Rings, shared tables and copies between processes.
//!
//! Another process can write anything to shared memory at any time, and can die at any
//! instruction. So nothing here takes a lock, and every index read from it is checked.
#![allow(unsafe_code)]

mod mapping;
pub mod socket;
pub mod table;

pub use mapping::{Shareable, Shared};
