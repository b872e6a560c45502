//! The Internet checksum of RFC 1071.

use std::ops::Add;

/// A one's complement sum of 16-bit words, taken in the machine's byte order and not yet folded.
///
/// Every run of bytes but the last must have an even length.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum(u64);

impl Sum {
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        let done = vector::sum(bytes);
        Self(done.sum + scalar(&bytes[done.length..]))
    }

    /// Copies and sums in one pass. The slices have the same length.
    #[inline]
    pub fn copy(to: &mut [u8], from: &[u8]) -> Self {
        let done = vector::copy(to, from);
        let (to, from) = (&mut to[done.length..], &from[done.length..]);
        to.copy_from_slice(from);
        Self(done.sum + scalar(from))
    }

    /// A number as it would lie in a header.
    #[inline]
    pub fn word(value: u16) -> Self {
        Self(value.to_be().into())
    }

    #[inline]
    pub fn long(value: u32) -> Self {
        Self(value.to_be().into())
    }

    /// The bytes of the checksum field. They are zero if the sum covered a correct field.
    #[inline]
    pub fn finish(self) -> [u8; 2] {
        let (sum, carry) = (self.0 as u32).overflowing_add((self.0 >> 32) as u32);
        let sum = sum + u32::from(carry);
        let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
        (!(sum + u16::from(carry))).to_ne_bytes()
    }
}

impl Add for Sum {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

/// The compiler turns this into the vector instructions that every CPU of the target has.
#[inline]
fn scalar(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = match *rest {
        [a] => [a, 0, 0, 0],
        [a, b] => [a, b, 0, 0],
        [a, b, c] => [a, b, c, 0],
        _ => [0; 4],
    };
    let value = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
    words.iter().map(value).sum::<u64>() + value(&last)
}

/// The leading bytes that wider instructions dealt with.
#[derive(Default)]
struct Done {
    length: usize,
    sum: u64,
}

#[cfg(not(target_arch = "x86_64"))]
mod vector {
    use super::Done;

    pub fn sum(_: &[u8]) -> Done {
        Done::default()
    }

    pub fn copy(to: &mut [u8], from: &[u8]) -> Done {
        let mut done = Done::default();
        for (to, from) in to.as_chunks_mut::<64>().0.iter_mut().zip(from.as_chunks().0) {
            *to = *from;
            done.length += from.len();
            done.sum += super::scalar(from);
        }
        done
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod vector {
    use std::arch::x86_64::*;

    use super::Done;

    const WIDTH: usize = size_of::<__m256i>();

    #[inline]
    fn pays(bytes: &[u8]) -> bool {
        bytes.len() >= 4 * WIDTH && is_x86_feature_detected!("avx2")
    }

    #[inline]
    pub fn sum(bytes: &[u8]) -> Done {
        if pays(bytes) {
            // SAFETY: the CPU has AVX2.
            unsafe { add_up(bytes.as_chunks().0.iter(), |_| {}) }
        } else {
            Done::default()
        }
    }

    #[inline]
    pub fn copy(to: &mut [u8], from: &[u8]) -> Done {
        if pays(from) {
            // SAFETY: the CPU has AVX2.
            unsafe { copy_wide(to, from) }
        } else {
            Done::default()
        }
    }

    #[target_feature(enable = "avx2")]
    fn copy_wide(to: &mut [u8], from: &[u8]) -> Done {
        let mut places = to[..from.len()].as_chunks_mut::<WIDTH>().0.iter_mut();
        add_up(from.as_chunks().0.iter(), |block| {
            if let Some(place) = places.next() {
                // SAFETY: the place has a vector's size, and the store needs no alignment.
                unsafe { _mm256_storeu_si256(place.as_mut_ptr().cast(), block) }
            }
        })
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_up(blocks: std::slice::Iter<[u8; WIDTH]>, mut each: impl FnMut(__m256i)) -> Done {
        let length = blocks.len() * WIDTH;
        // Each 64-bit lane adds up whole, wrapping, and its high halves add up apart. The sum of
        // the low halves follows from those two, which saves masking them out of every block.
        let (mut whole, mut high) = (_mm256_setzero_si256(), _mm256_setzero_si256());
        for block in blocks {
            // SAFETY: the block has a vector's size, and the load needs no alignment.
            let block = unsafe { _mm256_loadu_si256(block.as_ptr().cast()) };
            each(block);
            whole = _mm256_add_epi64(whole, block);
            high = _mm256_add_epi64(high, _mm256_srli_epi64::<32>(block));
        }
        let low = _mm256_sub_epi64(whole, _mm256_slli_epi64::<32>(high));
        // SAFETY: a vector is four integers.
        let lanes: [u64; 4] = unsafe { std::mem::transmute(_mm256_add_epi64(low, high)) };
        Done { length, sum: lanes.iter().sum() }
    }
}
