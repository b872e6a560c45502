//! Management datagrams (chapter 13 of the InfiniBand specification) and their attributes.

mod header;
mod layout;

pub mod cm;
pub mod dm;
pub mod general;
pub mod rmpp;
pub mod sa;
pub mod smp;

pub use header::{Class, GSI_QKEY, Mad, Method, Status};
pub use layout::{Value, copy_prefix, get_bits, set_bits};
