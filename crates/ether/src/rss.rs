//! Receive-side scaling: spreading flows over queues by a Toeplitz hash.

use crate::{Layout, Protocol};

pub const RSS_KEY_BYTES: usize = 40;

/// The fields that go into the hash, with the bits of `enum ibv_rx_hash_fields`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HashFields(u8);

impl HashFields {
    /// Source and destination of IPv4, IPv6, TCP and UDP, in that order.
    pub const SUPPORTED: u64 = 0xff;

    pub fn new(bits: u64) -> Option<Self> {
        u8::try_from(bits).ok().map(Self)
    }
}

#[derive(Clone, Debug)]
pub struct Rss {
    pub key: [u8; RSS_KEY_BYTES],
    pub fields: HashFields,
}

impl Rss {
    /// The hash of those chosen fields that the frame has, or 0 if it has none.
    pub fn hash(&self, frame: &[u8], layout: &Layout) -> u32 {
        let addresses =
            layout.network.map(|ip| (&frame[ip.addresses()], if ip.is_ipv6 { 2 } else { 0 }));
        let ports = layout.transport.map(|transport| {
            let shift = if transport.protocol == Protocol::Tcp { 4 } else { 6 };
            (&frame[transport.start..][..4], shift)
        });
        let input = addresses.into_iter().chain(ports).flat_map(|(pair, shift)| {
            let halves = pair.chunks(pair.len() / 2).zip(shift..);
            halves.filter(|(_, bit)| self.fields.0 >> bit & 1 != 0).flat_map(|(half, _)| half)
        });
        input.zip(self.key.windows(5)).fold(0, |hash, (&byte, key)| {
            let window = key.iter().fold(0u64, |window, &byte| window << 8 | u64::from(byte));
            let set_bits = (0..8).filter(|bit| byte >> bit & 1 != 0);
            set_bits.fold(hash, |hash, bit| hash ^ (window >> (bit + 1)) as u32)
        })
    }
}
