//! The preload library as bytes, so that one executable is the whole product.

/// The shared object that goes in `LD_PRELOAD`.
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libverbsim.so"));
