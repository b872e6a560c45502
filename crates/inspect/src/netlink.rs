//! Netlink's framing: messages, and the attributes inside them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

pub const HEADER_SIZE: usize = 16;
const ATTRIBUTE_HEADER_SIZE: usize = 4;
/// The bits of an attribute's type that are not flags.
const ATTRIBUTE_TYPE: u16 = 0x3fff;
const SOCKADDR_STORAGE_SIZE: usize = 128;

/// The types of netlink's own messages.
pub mod control {
    pub const ERROR: u16 = 2;
    pub const DONE: u16 = 3;
    /// The first type that belongs to a protocol.
    pub const END: u16 = 16;
}

pub mod flag {
    pub const REQUEST: u16 = 1;
    pub const MULTI: u16 = 2;
    pub const ACK: u16 = 4;
    pub const DUMP: u16 = 0x300;
    /// In an error message: the request's payload is not repeated.
    pub const CAPPED: u16 = 0x100;
}

/// A length that does not fit the bytes that are there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed netlink message")]
pub struct Malformed;

/// `struct nlmsghdr` without its length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub port_id: u32,
}

impl Header {
    /// Reads a header and the length that it claims. Missing bytes count as zero.
    pub fn read(bytes: &[u8]) -> (Self, usize) {
        let byte = |at: usize| bytes.get(at).copied().unwrap_or(0);
        let short = |at| u16::from_ne_bytes([byte(at), byte(at + 1)]);
        let word = |at| u32::from_ne_bytes([byte(at), byte(at + 1), byte(at + 2), byte(at + 3)]);
        let header = Self { kind: short(4), flags: short(6), sequence: word(8), port_id: word(12) };
        (header, word(0) as usize)
    }

    pub fn bytes(self, length: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(length);
        bytes.extend((length as u32).to_ne_bytes());
        bytes.extend(self.kind.to_ne_bytes());
        bytes.extend(self.flags.to_ne_bytes());
        bytes.extend(self.sequence.to_ne_bytes());
        bytes.extend(self.port_id.to_ne_bytes());
        bytes
    }

    /// A whole message.
    pub fn with(self, payload: &[u8]) -> Vec<u8> {
        let mut bytes = self.bytes(HEADER_SIZE + payload.len());
        bytes.extend(payload);
        bytes
    }
}

/// Removes a record of `length` bytes and its padding from `bytes`, and returns what follows its
/// header. After a bad length nothing can be trusted, so `bytes` is emptied.
fn take<'a>(bytes: &mut &'a [u8], header: usize, length: usize) -> Result<&'a [u8], Malformed> {
    let all = std::mem::take(bytes);
    let payload = all.get(header..length).ok_or(Malformed)?;
    *bytes = all.get(length.next_multiple_of(4)..).unwrap_or_default();
    Ok(payload)
}

/// The messages of a datagram, each with its payload.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (Header, Result<&[u8], Malformed>)> {
    std::iter::from_fn(move || {
        let (header, length) = Header::read(bytes);
        (!bytes.is_empty()).then(|| (header, take(&mut bytes, HEADER_SIZE, length)))
    })
}

/// An attribute's payload.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a>(pub &'a [u8]);

impl<'a> Value<'a> {
    /// An unsigned number of any width.
    pub fn number(self) -> Option<u64> {
        match *self.0 {
            [byte] => Some(byte.into()),
            [a, b] => Some(u16::from_ne_bytes([a, b]).into()),
            [a, b, c, d] => Some(u32::from_ne_bytes([a, b, c, d]).into()),
            _ => self.0.try_into().ok().map(u64::from_ne_bytes),
        }
    }

    pub fn text(self) -> String {
        String::from_utf8_lossy(self.0.split(|&byte| byte == 0).next().unwrap_or_default()).into()
    }

    /// An IPv4 or IPv6 socket address.
    pub fn address(self) -> Option<SocketAddr> {
        let &[family0, family1, port0, port1] = self.0.first_chunk()?;
        let port = u16::from_be_bytes([port0, port1]);
        match i32::from(u16::from_ne_bytes([family0, family1])) {
            libc::AF_INET => Some((Ipv4Addr::from(*self.0[4..].first_chunk::<4>()?), port).into()),
            libc::AF_INET6 => {
                Some((Ipv6Addr::from(*self.0.get(8..)?.first_chunk::<16>()?), port).into())
            }
            _ => None,
        }
    }

    pub fn nested(self) -> Result<Attributes<'a>, Malformed> {
        Attributes::parse(self.0)
    }
}

/// The attributes of a message or of a nested attribute, in order.
#[derive(Clone, Debug, Default)]
pub struct Attributes<'a>(pub Vec<(u16, Value<'a>)>);

impl<'a> Attributes<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut all = Vec::with_capacity(16);
        while !bytes.is_empty() {
            let &[length0, length1, kind0, kind1] = bytes.first_chunk().ok_or(Malformed)?;
            let length = u16::from_ne_bytes([length0, length1]).into();
            let payload = take(&mut bytes, ATTRIBUTE_HEADER_SIZE, length)?;
            all.push((u16::from_ne_bytes([kind0, kind1]) & ATTRIBUTE_TYPE, Value(payload)));
        }
        Ok(Self(all))
    }

    pub fn get(&self, kind: u16) -> Option<Value<'a>> {
        self.0.iter().find(|(other, _)| *other == kind).map(|&(_, value)| value)
    }

    pub fn number(&self, kind: u16) -> Option<u64> {
        self.get(kind)?.number()
    }

    /// The entries of a nested table. An absent table has none.
    pub fn table(&self, kind: u16) -> Result<Vec<Attributes<'a>>, Malformed> {
        let Some(table) = self.get(kind) else { return Ok(Vec::new()) };
        table.nested()?.0.into_iter().map(|(_, entry)| entry.nested()).collect()
    }
}

/// Builds a sequence of attributes.
#[derive(Clone, Debug, Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    /// An attribute whose payload is whatever `fill` writes, which must be less than 64 KiB.
    pub fn nest(&mut self, kind: u16, fill: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.0.len();
        self.0.extend([0, 0]);
        self.0.extend(kind.to_ne_bytes());
        fill(self);
        let length = (self.0.len() - start) as u16;
        self.0[start..start + 2].copy_from_slice(&length.to_ne_bytes());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn bytes(&mut self, kind: u16, payload: &[u8]) -> &mut Self {
        self.nest(kind, |writer| writer.0.extend(payload))
    }

    pub fn u8(&mut self, kind: u16, value: u8) -> &mut Self {
        self.bytes(kind, &[value])
    }

    pub fn u32(&mut self, kind: u16, value: u32) -> &mut Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    pub fn optional_u32(&mut self, kind: u16, value: Option<u32>) -> &mut Self {
        match value {
            Some(value) => self.u32(kind, value),
            None => self,
        }
    }

    pub fn u64(&mut self, kind: u16, value: u64) -> &mut Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    pub fn text(&mut self, kind: u16, text: &str) -> &mut Self {
        self.nest(kind, |writer| writer.0.extend(text.bytes().chain([0])))
    }

    /// A `struct sockaddr_storage`.
    pub fn address(&mut self, kind: u16, address: SocketAddr) -> &mut Self {
        let mut storage = [0; SOCKADDR_STORAGE_SIZE];
        let family = match address {
            SocketAddr::V4(v4) => {
                storage[4..8].copy_from_slice(&v4.ip().octets());
                libc::AF_INET
            }
            SocketAddr::V6(v6) => {
                storage[8..24].copy_from_slice(&v6.ip().octets());
                libc::AF_INET6
            }
        };
        storage[..2].copy_from_slice(&(family as u16).to_ne_bytes());
        storage[2..4].copy_from_slice(&address.port().to_be_bytes());
        self.bytes(kind, &storage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_survive_padding_and_nesting() {
        let addresses = ["127.0.0.2:7174", "[fe80::1]:9"].map(|text| text.parse().unwrap());
        let mut writer = Writer::default();
        writer.u8(1, 7).text(2, "vsim0").address(3, addresses[0]).address(4, addresses[1]);
        writer.nest(5, |table| {
            table.nest(6, |entry| _ = entry.u64(7, u64::MAX));
        });
        let read = Attributes::parse(&writer.0).unwrap();
        assert_eq!((read.number(1), read.get(2).unwrap().text()), (Some(7), "vsim0".into()));
        assert_eq!([3, 4].map(|kind| read.get(kind).unwrap().address().unwrap()), addresses);
        assert_eq!(read.table(5).unwrap()[0].number(7), Some(u64::MAX));
    }
}
