//! Packets and management datagrams as bytes, and the identifiers that they carry.

pub mod mad;

mod ids;
mod psn;
mod qp;

pub use ids::{Gid, Guid, Lid, Lkey, Mtu, Pkey, Qpn, Rkey};
pub use psn::Psn;
pub use qp::{MigrationState, QpState, QpType};
