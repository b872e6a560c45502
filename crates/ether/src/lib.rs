//! What an Ethernet adapter and a switch do to frames. No I/O, no clock.

mod checksum;
mod flow;
mod frame;
mod offload;
mod rss;
mod switch;
mod tso;

pub use checksum::Sum;
pub use flow::{Field, Key, Pattern, Role, Rule, Steering};
pub use frame::{ETHERNET_HEADER, Layout, Mac, Network, Protocol, Transport, VLAN_TAG, fits_mtu};
pub use offload::{checksums_hold, fill_checksums};
pub use rss::{HashFields, RSS_KEY_BYTES, Rss};
pub use switch::{Egress, Switch};
pub use tso::{MAX_TSO_HEADER, Segment, Tso, TsoError};
