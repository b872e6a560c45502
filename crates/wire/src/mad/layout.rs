//! Big-endian bit fields, placed as the specification's tables place them: by offset and length
//! in bits, counting from the most significant bit of the first byte.

use crate::{Gid, Guid, Lid, Pkey, Qpn};

/// Reads `width` bits, at most 64. Bytes past the end read as zero.
#[inline]
pub fn get_bits(bytes: &[u8], offset: usize, width: usize) -> u64 {
    let end = offset + width;
    let window = (offset / 8..end.div_ceil(8))
        .fold(0u128, |window, at| window << 8 | u128::from(bytes.get(at).copied().unwrap_or(0)));
    (window >> (end.wrapping_neg() % 8) & ((1 << width) - 1)) as u64
}

/// Writes the low `width` bits of `value`, at most 64. Bits past the end are dropped.
#[inline]
pub fn set_bits(bytes: &mut [u8], offset: usize, width: usize, value: u64) {
    let end = offset + width;
    let mut mask = ((1u128 << width) - 1) << (end.wrapping_neg() % 8);
    let mut value = u128::from(value) << (end.wrapping_neg() % 8) & mask;
    for at in (offset / 8..end.div_ceil(8)).rev() {
        if let Some(byte) = bytes.get_mut(at) {
            *byte = *byte & !(mask as u8) | value as u8;
        }
        mask >>= 8;
        value >>= 8;
    }
}

/// A type that a field can have.
pub trait Value: Sized {
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self;
    fn write(&self, bytes: &mut [u8], offset: usize, width: usize);
}

macro_rules! numbers {
    ($($type:ty: $from:expr, $to:expr;)*) => {$(
        impl Value for $type {
            #[inline]
            fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
                $from(get_bits(bytes, offset, width))
            }

            #[inline]
            fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
                set_bits(bytes, offset, width, $to(*self));
            }
        }
    )*};
}

numbers! {
    bool: |bits| bits != 0, u64::from;
    u8: |bits| bits as u8, u64::from;
    u16: |bits| bits as u16, u64::from;
    u32: |bits| bits as u32, u64::from;
    u64: u64::from, u64::from;
    Lid: |bits| Lid(bits as u16), |lid: Lid| u64::from(lid.0);
    Pkey: |bits| Pkey(bits as u16), |pkey: Pkey| u64::from(pkey.0);
    Qpn: |bits| Qpn(bits as u32), |qpn: Qpn| u64::from(qpn.0);
    Guid: Guid, |guid: Guid| guid.0;
}

/// Byte strings start on a byte boundary.
impl<const N: usize> Value for [u8; N] {
    fn read(bytes: &[u8], offset: usize, _: usize) -> Self {
        let mut value = [0; N];
        copy_prefix(&mut value, bytes.get(offset / 8..).unwrap_or_default());
        value
    }

    fn write(&self, bytes: &mut [u8], offset: usize, _: usize) {
        copy_prefix(bytes.get_mut(offset / 8..).unwrap_or_default(), self);
    }
}

impl Value for Gid {
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
        Self(Value::read(bytes, offset, width))
    }

    fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
        self.0.write(bytes, offset, width);
    }
}

/// Copies as many bytes as both slices hold.
pub fn copy_prefix(to: &mut [u8], from: &[u8]) {
    let length = to.len().min(from.len());
    to[..length].copy_from_slice(&from[..length]);
}

/// Declares a structure of `SIZE` bytes from its table in the specification.
///
/// ```
/// verbsim_wire::layout! {
///     /// Each field is `name: type = offset, length;` in bits.
///     pub struct Example[4] {
///         level: u8 = 4, 4;
///         lid: verbsim_wire::Lid = 16, 16;
///     }
/// }
/// let example = Example::decode(&[0xa7, 0, 1, 2]);
/// assert_eq!((example.level, example.lid.0), (7, 0x102));
/// assert_eq!(example.to_bytes(), [7, 0, 1, 2]);
/// ```
#[macro_export]
macro_rules! layout {
    ($(
        $(#[$doc:meta])*
        $vis:vis struct $name:ident[$size:expr] {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $offset:expr, $width:expr;)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        const _: () = { $(assert!(usize::div_ceil($offset + $width, 8) <= $size);)* };

        impl $name {
            pub const SIZE: usize = $size;
            /// The offset and length of each field, in bits and in order.
            pub const FIELDS: &[(usize, usize)] = &[$(($offset, $width)),*];

            /// Bytes past the end read as zero.
            pub fn decode(bytes: &[u8]) -> Self {
                Self { $($field: $crate::mad::Value::read(bytes, $offset, $width),)* }
            }

            /// Leaves reserved bits as they are.
            pub fn encode(&self, bytes: &mut [u8]) {
                $($crate::mad::Value::write(&self.$field, bytes, $offset, $width);)*
            }

            pub fn to_bytes(self) -> [u8; $size] {
                let mut bytes = [0; $size];
                self.encode(&mut bytes);
                bytes
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::decode(&[])
            }
        }

        impl $crate::mad::Value for $name {
            fn read(bytes: &[u8], offset: usize, _: usize) -> Self {
                Self::decode(bytes.get(offset / 8..).unwrap_or_default())
            }

            fn write(&self, bytes: &mut [u8], offset: usize, _: usize) {
                self.encode(bytes.get_mut(offset / 8..).unwrap_or_default());
            }
        }
    )*};
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_write_changes_its_own_bits_only(
            before: [u8; 24], offset in 0..128usize, width in 1..=64usize, value: u64,
        ) {
            let mut after = before;
            set_bits(&mut after, offset, width, value);
            prop_assert_eq!(get_bits(&after, offset, width), value & (u64::MAX >> (64 - width)));
            for bit in (0..192).filter(|bit| !(offset..offset + width).contains(bit)) {
                prop_assert_eq!((before[bit / 8] ^ after[bit / 8]) & (0x80 >> (bit % 8)), 0);
            }
        }
    }
}
