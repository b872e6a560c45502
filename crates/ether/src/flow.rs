//! Flow steering: which of a port's rules take a frame.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Layout, Protocol};

/// Something in a frame's headers that a rule can test. Values are in network order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    DestinationMac,
    SourceMac,
    /// The type after any VLAN tags.
    EtherType,
    /// The outermost tag's priority and identifier. Testing any bit of it demands a tag.
    Vlan,
    /// An IPv4 address takes the first four bytes.
    SourceIp,
    DestinationIp,
    SourcePort,
    DestinationPort,
    FlowLabel,
    IpProtocol,
    TrafficClass,
    HopLimit,
    /// IPv4's three flags, in the low bits.
    IpFlags,
}

impl Field {
    #[inline]
    const fn place(self) -> Range<usize> {
        match self {
            Self::DestinationMac => 0..6,
            Self::SourceMac => 6..12,
            Self::EtherType => 12..14,
            Self::Vlan => 14..16,
            Self::SourceIp => 16..32,
            Self::DestinationIp => 32..48,
            Self::SourcePort => 48..50,
            Self::DestinationPort => 50..52,
            Self::FlowLabel => 52..56,
            Self::IpProtocol => 56..57,
            Self::TrafficClass => 57..58,
            Self::HopLimit => 58..59,
            Self::IpFlags => 59..60,
        }
    }
}

/// The bytes of a key that say which headers the frame has.
const HAS_TAG: usize = 60;
const IP_VERSION: usize = 61;
const TRANSPORT: usize = 62;

/// All the fields of one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key([u8; 64]);

impl Key {
    /// `layout` is that of `frame`.
    #[inline]
    pub fn of(frame: &[u8], layout: &Layout) -> Self {
        let mut key = Self([0; 64]);
        if let Some(macs) = frame.first_chunk::<12>() {
            key.0[..12].copy_from_slice(macs);
        }
        key.set(Field::EtherType, &layout.ether_type.to_be_bytes());
        key.set(Field::Vlan, &layout.vlan.unwrap_or(0).to_be_bytes());
        key.0[HAS_TAG] = layout.vlan.is_some().into();
        let Some(network) = layout.network else { return key };
        let ip = &frame[network.start..];
        key.set(Field::IpProtocol, &[network.protocol]);
        if network.is_ipv6 {
            key.0[IP_VERSION] = 6;
            key.set(Field::SourceIp, &ip[8..24]);
            key.set(Field::DestinationIp, &ip[24..40]);
            key.set(Field::FlowLabel, &[0, ip[1] & 0xf, ip[2], ip[3]]);
            key.set(Field::TrafficClass, &[ip[0] << 4 | ip[1] >> 4]);
            key.set(Field::HopLimit, &[ip[7]]);
        } else {
            key.0[IP_VERSION] = 4;
            key.set(Field::SourceIp, &ip[12..16]);
            key.set(Field::DestinationIp, &ip[16..20]);
            key.set(Field::TrafficClass, &[ip[1]]);
            key.set(Field::HopLimit, &[ip[8]]);
            key.set(Field::IpFlags, &[ip[6] >> 5]);
        }
        if let Some(transport) = layout.transport {
            key.0[TRANSPORT] = transport.protocol as u8;
            key.set(Field::SourcePort, &frame[transport.start..][..2]);
            key.set(Field::DestinationPort, &frame[transport.start + 2..][..2]);
        }
        key
    }

    #[inline(always)]
    fn set(&mut self, field: Field, value: &[u8]) {
        self.0[field.place()][..value.len()].copy_from_slice(value);
    }

    #[inline]
    fn is_multicast(&self) -> bool {
        self.0[0] & 1 != 0
    }
}

/// Conditions that must all hold. The default has none, and matches every frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern {
    value: [u64; 8],
    mask: [u64; 8],
}

impl Pattern {
    /// Demands that the bits of `field` under `mask` be those of `value`.
    ///
    /// This and the other demands return false if they contradict an earlier one.
    #[must_use]
    pub fn demand(&mut self, field: Field, value: &[u8], mask: &[u8]) -> bool {
        let tested = field.place().zip(value.iter().zip(mask));
        let needs_tag = field == Field::Vlan && mask.iter().any(|&byte| byte != 0);
        tested.into_iter().all(|(at, (&value, &mask))| self.demand_byte(at, value, mask))
            && (!needs_tag || self.demand_byte(HAS_TAG, 1, 0xff))
    }

    #[must_use]
    pub fn demand_ip(&mut self, version: u8) -> bool {
        self.demand_byte(IP_VERSION, version, 0xff)
    }

    #[must_use]
    pub fn demand_transport(&mut self, protocol: Protocol) -> bool {
        self.demand_byte(TRANSPORT, protocol as u8, 0xff)
    }

    fn demand_byte(&mut self, at: usize, value: u8, mask: u8) -> bool {
        let placed = |byte: u8| u64::from(byte) << (at % 8 * 8);
        let (value, mask, word) = (placed(value & mask), placed(mask), at / 8);
        let agrees = (self.value[word] ^ value) & self.mask[word] & mask == 0;
        self.value[word] |= value;
        self.mask[word] |= mask;
        agrees
    }

    #[inline]
    pub fn matches(&self, key: &Key) -> bool {
        let words = key.0.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let tests = words.zip(self.mask).zip(self.value);
        tests.fold(0, |differs, ((word, mask), value)| differs | (word & mask) ^ value) == 0
    }
}

/// When a rule is consulted: in the order of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// Gets a copy of every frame that enters or leaves the port.
    Sniffer,
    Normal,
    /// Gets the multicast frames that no normal rule took.
    MulticastDefault,
    /// Gets the frames that no other rule took.
    Default,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub role: Role,
    /// Lower comes first.
    pub priority: u16,
    pub pattern: Pattern,
    /// Whether a frame that matches goes on to later rules too.
    pub passes_on: bool,
}

/// The rules of one port, each with its owner's description of where frames go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Steering<T> {
    rules: Vec<(Rule, T)>,
}

impl<T> Default for Steering<T> {
    fn default() -> Self {
        Self { rules: Vec::new() }
    }
}

impl<T> Steering<T> {
    /// Among rules of one priority, the older comes first.
    pub fn insert(&mut self, rule: Rule, target: T) {
        let rank = |rule: &Rule| (rule.role, rule.priority);
        let at = self.rules.partition_point(|(other, _)| rank(other) <= rank(&rule));
        self.rules.insert(at, (rule, target));
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.rules.retain(|(_, target)| keep(target));
    }

    pub fn rules(&self) -> &[(Rule, T)] {
        &self.rules
    }

    /// The targets of a frame that the port sends.
    pub fn sniffers(&self) -> impl Iterator<Item = &T> {
        self.rules.iter().take_while(|(rule, _)| rule.role == Role::Sniffer).map(|(_, to)| to)
    }

    /// The targets of a frame that the port receives. Equal rules each get a copy, which is how
    /// several queue pairs share a multicast address.
    #[inline]
    pub fn steer<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a T> {
        let mut taker: Option<&Rule> = None;
        self.rules.iter().filter_map(move |(rule, target)| {
            let takes = match (taker, rule.role) {
                (Some(taker), _) => rule == taker,
                (None, Role::MulticastDefault) => key.is_multicast(),
                (None, _) => rule.pattern.matches(key),
            };
            if takes && rule.role != Role::Sniffer && !rule.passes_on {
                taker = Some(rule);
            }
            takes.then_some(target)
        })
    }
}
