//! Packets and management datagrams as bytes, and the identifiers that they carry.

pub mod bth;
pub mod icrc;
pub mod infiniband;
pub mod ip;
pub mod iwarp;
pub mod mad;
pub mod pcapng;
pub mod roce;

mod cursor;
mod ids;
pub mod packet;
mod psn;
mod qp;

pub use ids::{Gid, Guid, Lid, Lkey, Mtu, Pkey, Qpn, Rkey};
pub use psn::Psn;
pub use qp::{MigrationState, QpState, QpType};

/// Property tests that try the same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
