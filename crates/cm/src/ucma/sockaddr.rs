//! `sockaddr_in`, `sockaddr_in6` and `sockaddr_ib` as bytes.

use std::net::{SocketAddr, SocketAddrV6};

use verbsim_abi::ucma::sockaddr_ib;
use verbsim_ipc::cm::{Address, IbAddress};
use verbsim_wire::mad::copy_prefix;
use verbsim_wire::{Gid, Pkey};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::Error;

const AF_INET: u16 = libc::AF_INET as u16;
const AF_INET6: u16 = libc::AF_INET6 as u16;
const AF_IB: u16 = libc::AF_IB as u16;

/// `None` if the family is unspecified. `length`, if a command gives one, must be the family's.
pub(super) fn read(bytes: &[u8], length: Option<u16>) -> Result<Option<Address>, Error> {
    fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
        std::array::from_fn(|index| bytes.get(at + index).copied().unwrap_or(0))
    }
    let port = u16::from_be_bytes(field(bytes, 2));
    let address = match u16::from_ne_bytes(field(bytes, 0)) {
        0 if length.unwrap_or(0) == 0 => return Ok(None),
        AF_INET => Some(Address::Ip((field::<4>(bytes, 4), port).into())),
        AF_INET6 => {
            let (flow, scope) =
                (u32::from_ne_bytes(field(bytes, 4)), u32::from_ne_bytes(field(bytes, 24)));
            Some(Address::Ip(
                SocketAddrV6::new(field::<16>(bytes, 8).into(), port, flow, scope).into(),
            ))
        }
        AF_IB => sockaddr_ib::read_from_prefix(bytes).ok().map(|(ib, _)| {
            let (service_id, mask) = (ib.sib_sid.get(), ib.sib_sid_mask.get());
            Address::Ib(IbAddress { gid: Gid(ib.sib_addr), pkey: Pkey(port), service_id, mask })
        }),
        _ => None,
    };
    let address =
        address.filter(|&address| length.is_none_or(|length| length == size(Some(address))));
    address.map(Some).ok_or(Error::Invalid("the address has an unknown family or the wrong length"))
}

pub(super) fn require(bytes: &[u8], length: Option<u16>) -> Result<Address, Error> {
    read(bytes, length)?.ok_or(Error::Invalid("the address has no family"))
}

pub(super) fn size(address: Option<Address>) -> u16 {
    match address {
        None => 0,
        Some(Address::Ip(SocketAddr::V4(_))) => 16,
        Some(Address::Ip(SocketAddr::V6(_))) => 28,
        Some(Address::Ib(_)) => size_of::<sockaddr_ib>() as u16,
    }
}

/// Cut short, if the field is too small for it.
pub(super) fn write<const N: usize>(address: Option<Address>) -> [u8; N] {
    let bytes = match address {
        None => Vec::new(),
        Some(Address::Ip(SocketAddr::V4(v4))) => {
            [&AF_INET.to_ne_bytes()[..], &v4.port().to_be_bytes(), &v4.ip().octets()].concat()
        }
        Some(Address::Ip(SocketAddr::V6(v6))) => [
            &AF_INET6.to_ne_bytes()[..],
            &v6.port().to_be_bytes(),
            &v6.flowinfo().to_ne_bytes(),
            &v6.ip().octets(),
            &v6.scope_id().to_ne_bytes(),
        ]
        .concat(),
        Some(Address::Ib(ib)) => {
            let address = sockaddr_ib {
                sib_family: AF_IB,
                sib_pkey: ib.pkey.0.into(),
                sib_addr: ib.gid.0,
                sib_sid: ib.service_id.into(),
                sib_sid_mask: ib.mask.into(),
                ..FromZeros::new_zeroed()
            };
            address.as_bytes().to_vec()
        }
    };
    let mut field = [0; N];
    copy_prefix(&mut field, &bytes);
    field
}
