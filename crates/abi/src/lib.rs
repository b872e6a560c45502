//! C layouts of the Linux RDMA interfaces, one module for each.
//!
//! The tests check every module against the system's headers with the C compiler.

pub mod nldev;
pub mod ucma;
pub mod umad;
pub mod verbs;
