//! Communication management (chapter 12), and the header with which annex A11 adds IP addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::{Class, Mad, Method};
use crate::{Gid, Guid, Lid, Pkey, Qpn, layout};

pub const CLASS_VERSION: u8 = 2;

/// Why a connection was rejected (section 12.6.7.2). Programs see it as an event's status.
pub mod reason {
    pub const TIMEOUT: u16 = 4;
    pub const INVALID_SERVICE_ID: u16 = 8;
    pub const INVALID_TRANSPORT_TYPE: u16 = 9;
    pub const STALE_CONNECTION: u16 = 10;
    pub const INVALID_GID: u16 = 12;
    pub const INVALID_MTU: u16 = 26;
    pub const CONSUMER: u16 = 28;
    pub const VENDOR_OPTION: u16 = 35;
}

/// The status of a [`SidrRep`] (section 12.11.2.1).
pub mod sidr_status {
    pub const VALID: u8 = 0;
    pub const UNSUPPORTED: u8 = 1;
    pub const REJECTED: u8 = 2;
}

/// The message that an [`Mra`] or a [`Rej`] answers.
pub mod subject {
    pub const REQ: u8 = 0;
    pub const REP: u8 = 1;
    pub const OTHER: u8 = 2;
}

layout! {
    /// A path as the sender of a [`Req`] sees it.
    pub struct ReqPath[44] {
        local_lid: Lid = 0, 16;
        remote_lid: Lid = 16, 16;
        local_gid: Gid = 32, 128;
        remote_gid: Gid = 160, 128;
        flow_label: u32 = 288, 20;
        rate: u8 = 314, 6;
        traffic_class: u8 = 320, 8;
        hop_limit: u8 = 328, 8;
        service_level: u8 = 336, 4;
        subnet_local: bool = 340, 1;
        ack_timeout: u8 = 344, 5;
    }

    /// A request for a connection.
    pub struct Req[232] {
        local_id: u32 = 0, 32;
        vendor_id: u32 = 40, 24;
        service_id: u64 = 64, 64;
        adapter: Guid = 128, 64;
        qpn: Qpn = 256, 24;
        responder_resources: u8 = 280, 8;
        initiator_depth: u8 = 312, 8;
        remote_response_timeout: u8 = 344, 5;
        transport: u8 = 349, 2;
        flow_control: bool = 351, 1;
        /// The PSN with which the receiver of this message starts to send.
        starting_psn: u32 = 352, 24;
        local_response_timeout: u8 = 376, 5;
        retry_count: u8 = 381, 3;
        pkey: Pkey = 384, 16;
        mtu: u8 = 400, 4;
        rnr_retry_count: u8 = 405, 3;
        max_retries: u8 = 408, 4;
        srq: bool = 412, 1;
        extended_transport: u8 = 413, 3;
        primary: ReqPath = 416, 352;
        alternate: ReqPath = 768, 352;
        private_data: [u8; 92] = 1120, 736;
    }

    /// "Your message arrived, and the answer will take longer than you expect."
    pub struct Mra[232] {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
        subject: u8 = 64, 2;
        service_timeout: u8 = 72, 5;
    }

    /// A refusal.
    pub struct Rej[232] {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
        subject: u8 = 64, 2;
        info_length: u8 = 72, 7;
        reason: u16 = 80, 16;
        /// With [`reason::TIMEOUT`], the GUID of the sender's adapter.
        info: [u8; 72] = 96, 576;
        private_data: [u8; 148] = 672, 1184;
    }

    /// The acceptance of a [`Req`].
    pub struct Rep[232] {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
        qpn: Qpn = 96, 24;
        vendor_id_high: u8 = 120, 8;
        /// An XRC target's number travels here, where reliable datagram has its EE context.
        xrc_qpn: Qpn = 128, 24;
        vendor_id_middle: u8 = 152, 8;
        starting_psn: u32 = 160, 24;
        vendor_id_low: u8 = 184, 8;
        responder_resources: u8 = 192, 8;
        initiator_depth: u8 = 200, 8;
        target_ack_delay: u8 = 208, 5;
        failover: u8 = 213, 2;
        flow_control: bool = 215, 1;
        rnr_retry_count: u8 = 216, 3;
        srq: bool = 219, 1;
        adapter: Guid = 224, 64;
        private_data: [u8; 196] = 288, 1568;
    }

    /// "Ready to use": the answer to a [`Rep`].
    pub struct Rtu[232] {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
    }

    /// A request to disconnect.
    pub struct Dreq[232] {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
        remote_qpn: Qpn = 64, 24;
    }

    /// The answer to a [`Dreq`].
    pub struct Drep[232] {
        local_id: u32 = 0, 32;
        remote_id: u32 = 32, 32;
    }

    /// Asks which UD queue pair provides a service.
    pub struct SidrReq[232] {
        request_id: u32 = 0, 32;
        pkey: Pkey = 32, 16;
        service_id: u64 = 64, 64;
        private_data: [u8; 216] = 128, 1728;
    }

    /// The answer to a [`SidrReq`].
    pub struct SidrRep[232] {
        request_id: u32 = 0, 32;
        status: u8 = 32, 8;
        qpn: Qpn = 64, 24;
        service_id: u64 = 96, 64;
        qkey: u32 = 160, 32;
        private_data: [u8; 136] = 768, 1088;
    }

    /// What starts the private data of a request that is addressed by IP.
    pub struct IpHeader[36] {
        version: u8 = 0, 8;
        ip_version: u8 = 8, 4;
        source_port: u16 = 16, 16;
        source: [u8; 16] = 32, 128;
        destination: [u8; 16] = 160, 128;
    }
}

impl Rep {
    pub fn vendor_id(&self) -> u32 {
        u32::from_be_bytes([0, self.vendor_id_high, self.vendor_id_middle, self.vendor_id_low])
    }

    pub fn set_vendor_id(&mut self, id: u32) {
        [_, self.vendor_id_high, self.vendor_id_middle, self.vendor_id_low] = id.to_be_bytes();
    }
}

impl IpHeader {
    pub fn new(source: SocketAddr, destination: IpAddr) -> Self {
        let octets = |address| match address {
            IpAddr::V4(v4) => u128::from(v4.to_bits()).to_be_bytes(),
            IpAddr::V6(v6) => v6.octets(),
        };
        Self {
            version: 0,
            ip_version: if destination.is_ipv4() { 4 } else { 6 },
            source_port: source.port(),
            source: octets(source.ip()),
            destination: octets(destination),
        }
    }

    /// The source and the destination, unless these bytes are not such a header.
    pub fn addresses(&self) -> Option<(SocketAddr, IpAddr)> {
        let address = |octets| match (self.version, self.ip_version) {
            (0, 4) => Some(IpAddr::V4(Ipv4Addr::from_bits(u128::from_be_bytes(octets) as u32))),
            (0, 6) => Some(IpAddr::V6(Ipv6Addr::from(octets))),
            _ => None,
        };
        Some((SocketAddr::new(address(self.source)?, self.source_port), address(self.destination)?))
    }
}

macro_rules! messages {
    ($($name:ident = $attribute:literal),*) => {
        /// The attribute of a MAD of this class.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Message { $($name($name)),* }

        impl Message {
            /// `None` for a short MAD, or another class, version, method or attribute.
            pub fn decode(mad: &Mad) -> Option<Self> {
                let header = (mad.class(), mad.class_version(), mad.method());
                let known = header == (Class::CONNECTION, CLASS_VERSION, Method::SEND);
                match mad.attribute() {
                    _ if !known || mad.bytes().len() < Mad::SIZE => None,
                    $($attribute => Some(Self::$name($name::decode(mad.data()))),)*
                    _ => None,
                }
            }

            pub fn encode(&self, tid: u64) -> Mad {
                let (attribute, data) = match self {
                    $(Self::$name(message) => ($attribute, message.to_bytes()),)*
                };
                let mut mad = Mad::new(Class::CONNECTION, CLASS_VERSION, Method::SEND, attribute);
                mad.set_tid(tid);
                mad.with_data(&data)
            }
        }
    };
}

messages!(
    Req = 0x10,
    Mra = 0x11,
    Rej = 0x12,
    Rep = 0x13,
    Rtu = 0x14,
    Dreq = 0x15,
    Drep = 0x16,
    SidrReq = 0x17,
    SidrRep = 0x18
);

#[cfg(test)]
mod tests {
    use super::*;

    /// The first bytes of the attribute with which Linux's soft-RoCE accepted an `rping`.
    #[test]
    fn a_reply_from_linux_decodes() {
        let bytes = [
            0x7b, 0xc9, 0xe6, 0xb1, 0xb2, 0xa9, 0x28, 0x31, 0, 0, 0, 0, 0, 0, 0x11, 0, 0, 0, 0, 0,
            0x78, 0x63, 0xcf, 0, 1, 1, 0x78, 0xe0, 0, 0, 0xc0, 0xff, 0xfe, 0, 2, 1,
        ];
        let rep = Rep::decode(&bytes);
        assert_eq!((rep.remote_id, rep.qpn, rep.starting_psn), (0xb2a9_2831, Qpn(17), 0x78_63cf));
        assert_eq!((rep.target_ack_delay, rep.rnr_retry_count, rep.srq), (15, 7, false));
        assert_eq!(rep.adapter, Guid(0xc0ff_fe00_0201));
        assert_eq!(rep.to_bytes()[..36], bytes);
    }

    #[test]
    fn no_two_fields_overlap() {
        let tables = [ReqPath::FIELDS, Req::FIELDS, Rej::FIELDS, Rep::FIELDS, SidrRep::FIELDS];
        for fields in tables {
            assert!(fields.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
        }
    }

    #[test]
    fn a_short_mad_is_no_message() {
        let message = Message::Rtu(Rtu { local_id: 1, remote_id: 2 });
        let mut mad = message.encode(9);
        assert_eq!(Message::decode(&mad), Some(message));
        mad.resize(255);
        assert_eq!(Message::decode(&mad), None);
    }

    #[test]
    fn an_ipv4_address_ends_its_field() {
        let (source, destination) = ("192.0.2.2:44171".parse().unwrap(), [192, 0, 2, 1].into());
        let header = IpHeader::new(source, destination);
        assert_eq!(header.to_bytes()[..4], [0, 0x40, 0xac, 0x8b]);
        assert_eq!(header.destination[10..], [0, 0, 192, 0, 2, 1]);
        assert_eq!(header.addresses(), Some((source, destination)));
        assert_eq!(IpHeader::default().addresses(), None);
    }
}
