//! Filling and checking the IP, TCP and UDP checksums of a whole frame.

use crate::frame::{put, word};
use crate::{Layout, Network, Protocol, Sum, Transport};

/// The sum of the pseudo-header, without its length.
#[inline]
pub(crate) fn pseudo_header(frame: &[u8], network: &Network, transport: &Transport) -> Sum {
    Sum::of(&frame[network.addresses()]) + Sum::word(transport.protocol as u16)
}

/// The sum that a transport checksum covers, unless the lengths contradict the frame. Bytes after
/// the IP packet are padding.
#[inline]
fn covered(frame: &[u8], network: &Network, transport: &Transport) -> Option<Sum> {
    let (field, base) = network.length_field();
    let mut end = base + usize::from(word(frame, field)?);
    if transport.protocol == Protocol::Udp {
        let own = transport.start + usize::from(word(frame, transport.start + 4)?);
        end = Some(own).filter(|&own| own <= end && end <= frame.len())?;
    }
    let bytes = frame.get(transport.start..end).filter(|_| end >= transport.end)?;
    Some(pseudo_header(frame, network, transport) + Sum::word(bytes.len() as u16) + Sum::of(bytes))
}

/// Fills what checksums the frame has, whatever their fields held, and says whether
/// [`checksums_hold`] now.
#[inline]
pub fn fill_checksums(frame: &mut [u8], layout: &Layout) -> bool {
    let Some(network) = &layout.network else { return false };
    if !network.is_ipv6 {
        put(frame, network.start + 10, [0; 2]);
        let checksum = Sum::of(&frame[network.start..network.end]).finish();
        put(frame, network.start + 10, checksum);
    }
    let Some(transport) = &layout.transport else { return false };
    let Some(sum) = covered(frame, network, transport) else { return false };
    // Adding a word's complement takes the word out of the sum.
    let old = word(frame, transport.checksum()).unwrap_or(0);
    let checksum = match (sum + Sum::word(!old)).finish() {
        // To UDP, zero means that there is no checksum.
        [0, 0] if transport.protocol == Protocol::Udp => [0xff; 2],
        checksum => checksum,
    };
    put(frame, transport.checksum(), checksum);
    true
}

/// Whether the frame is TCP or UDP, and all its checksums are right.
#[inline]
pub fn checksums_hold(frame: &[u8], layout: &Layout) -> bool {
    let (Some(network), Some(transport)) = (&layout.network, &layout.transport) else {
        return false;
    };
    let holds = |sum: Sum| sum.finish() == [0; 2];
    let omitted =
        transport.protocol == Protocol::Udp && word(frame, transport.checksum()) == Some(0);
    (network.is_ipv6 || holds(Sum::of(&frame[network.start..network.end])))
        && covered(frame, network, transport)
            .is_some_and(|sum| if omitted { !network.is_ipv6 } else { holds(sum) })
}
