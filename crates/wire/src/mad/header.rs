//! A MAD and the header that every class shares (section 13.4.2).

use std::fmt;

use super::{copy_prefix, get_bits, set_bits};

/// The Q_Key of every port's QP 1.
pub const GSI_QKEY: u32 = 0x8001_0000;

/// A management class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class(pub u8);

impl Class {
    pub const SUBNET: Self = Self(0x01);
    pub const SUBNET_ADMIN: Self = Self(0x03);
    pub const PERFORMANCE: Self = Self(0x04);
    pub const BASEBOARD: Self = Self(0x05);
    pub const DEVICE: Self = Self(0x06);
    pub const CONNECTION: Self = Self(0x07);
    pub const DEVICE_ADMIN: Self = Self(0x10);
    pub const BOOT_INFO: Self = Self(0x12);
    pub const CONGESTION: Self = Self(0x21);
    pub const SUBNET_DIRECTED: Self = Self(0x81);

    /// Whether the class travels on QP 0.
    pub fn is_subnet(self) -> bool {
        self == Self::SUBNET || self == Self::SUBNET_DIRECTED
    }

    /// Whether this is a vendor class whose MADs carry an OUI.
    pub fn has_oui(self) -> bool {
        (0x30..=0x4f).contains(&self.0)
    }

    /// Whether an RMPP header follows the common one.
    pub fn has_rmpp(self) -> bool {
        matches!(self, Self::SUBNET_ADMIN | Self::DEVICE | Self::DEVICE_ADMIN | Self::BOOT_INFO)
            || self.has_oui()
    }

    /// The length of all headers before the attribute.
    pub fn data_offset(self) -> usize {
        match self {
            Self::SUBNET_ADMIN => 56,
            Self::SUBNET | Self::SUBNET_DIRECTED | Self::PERFORMANCE | Self::BASEBOARD => 64,
            Self::DEVICE | Self::DEVICE_ADMIN | Self::BOOT_INFO | Self::CONGESTION => 64,
            _ if self.has_oui() => 40,
            _ => Mad::HEADER,
        }
    }
}

/// A method, with the response bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Method(pub u8);

impl Method {
    pub const GET: Self = Self(0x01);
    pub const SET: Self = Self(0x02);
    pub const SEND: Self = Self(0x03);
    pub const TRAP: Self = Self(0x05);
    pub const REPORT: Self = Self(0x06);
    pub const TRAP_REPRESS: Self = Self(0x07);
    pub const GET_TABLE: Self = Self(0x12);
    pub const GET_TRACE_TABLE: Self = Self(0x13);
    pub const GET_MULTI: Self = Self(0x14);
    pub const DELETE: Self = Self(0x15);
    pub const GET_RESP: Self = Self(0x81);
    pub const GET_TABLE_RESP: Self = Self(0x92);

    /// The method that answers this one.
    pub fn response(self) -> Self {
        match self {
            Self::SET => Self::GET_RESP,
            Self::TRAP => Self::TRAP_REPRESS,
            Self::GET_TRACE_TABLE => Self::GET_TABLE_RESP,
            _ => Self(self.0 | 0x80),
        }
    }
}

/// The status of a response (section 13.4.7). The high byte belongs to the class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u16);

impl Status {
    pub const OK: Self = Self(0);
    pub const BUSY: Self = Self(0x01);
    pub const BAD_VERSION: Self = Self(0x04);
    pub const UNSUPPORTED_METHOD: Self = Self(0x08);
    pub const UNSUPPORTED_ATTRIBUTE: Self = Self(0x0c);
    pub const INVALID_FIELD: Self = Self(0x1c);
}

/// A management datagram, or a whole RMPP message: one set of headers and all of the data.
#[derive(Clone, PartialEq, Eq)]
pub struct Mad(Vec<u8>);

macro_rules! header_fields {
    ($($get:ident, $set:ident: $type:ty = $offset:expr, $width:expr;)*) => {$(
        #[inline]
        pub fn $get(&self) -> $type {
            get_bits(&self.0, $offset, $width) as $type
        }

        #[inline]
        pub fn $set(&mut self, value: $type) {
            set_bits(&mut self.0, $offset, $width, value.into());
        }
    )*};
}

impl Mad {
    /// The length of a MAD on the wire.
    pub const SIZE: usize = 256;
    /// The length of the common header.
    pub const HEADER: usize = 24;

    /// A MAD of 256 bytes whose other fields are zero.
    pub fn new(class: Class, version: u8, method: Method, attribute: u16) -> Self {
        let mut mad = Self(vec![0; Self::SIZE]);
        mad.0[..4].copy_from_slice(&[1, class.0, version, method.0]);
        mad.set_attribute(attribute);
        mad
    }

    /// `None` if the bytes do not hold the common header.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Option<Self> {
        Some(Self(bytes.into())).filter(|mad| mad.0.len() >= Self::HEADER)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// Cuts or pads the message, but keeps the common header.
    pub fn resize(&mut self, length: usize) {
        self.0.resize(length.max(Self::HEADER), 0);
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    header_fields! {
        base_version, set_base_version: u8 = 0, 8;
        class_version, set_class_version: u8 = 16, 8;
        tid, set_tid: u64 = 64, 64;
        attribute, set_attribute: u16 = 128, 16;
        modifier, set_modifier: u32 = 160, 32;
    }

    #[inline]
    pub fn class(&self) -> Class {
        Class(self.0[1])
    }

    #[inline]
    pub fn method(&self) -> Method {
        Method(self.0[3])
    }

    pub fn set_method(&mut self, method: Method) {
        self.0[3] = method.0;
    }

    /// Without a directed-route SMP's direction bit.
    pub fn status(&self) -> Status {
        let (offset, width) = self.status_field();
        Status(get_bits(&self.0, offset, width) as u16)
    }

    pub fn set_status(&mut self, status: Status) {
        let (offset, width) = self.status_field();
        set_bits(&mut self.0, offset, width, status.0.into());
    }

    fn status_field(&self) -> (usize, usize) {
        if self.class() == Class::SUBNET_DIRECTED { (33, 15) } else { (32, 16) }
    }

    /// Whether this MAD ends a transaction, and so is matched to its request by transaction id.
    pub fn is_response(&self) -> bool {
        self.method().0 & 0x80 != 0
            || self.method() == Method::TRAP_REPRESS
            || (self.class() == Class::BASEBOARD && self.modifier() & 1 != 0)
    }

    /// The vendor of a class that [`Class::has_oui`].
    pub fn oui(&self) -> u32 {
        get_bits(&self.0, 37 * 8, 24) as u32
    }

    /// The attribute: everything after the class's headers.
    pub fn data(&self) -> &[u8] {
        self.0.get(self.class().data_offset()..).unwrap_or_default()
    }

    pub fn data_mut(&mut self) -> &mut [u8] {
        let offset = self.class().data_offset();
        self.0.get_mut(offset..).unwrap_or_default()
    }

    /// Overwrites the start of the attribute with as much of `data` as fits.
    pub fn with_data(mut self, data: &[u8]) -> Self {
        copy_prefix(self.data_mut(), data);
        self
    }

    /// Turns a request into its response, keeping the other headers and the attribute.
    pub fn into_response(mut self, status: Status) -> Self {
        self.set_method(self.method().response());
        self.set_status(status);
        self
    }
}

impl fmt::Debug for Mad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mad(class {:#x} method {:#x} ", self.class().0, self.method().0)?;
        write!(f, "attribute {:#x}/{:#x} ", self.attribute(), self.modifier())?;
        write!(f, "status {:#x} tid {:#x}, {} bytes)", self.status().0, self.tid(), self.0.len())
    }
}
