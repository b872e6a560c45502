//! The structures and constants of libibverbs, under their C names.
//!
//! `generate-verbs`, beside this crate's manifest, writes both submodules.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::type_complexity)]

mod constants;
mod layouts;

pub use constants::*;
pub use layouts::*;
