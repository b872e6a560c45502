//! Ethernet frames in a peer's lane, one to a cell.
//!
//! The first word has the mark and the length, the second the rule, and the third whether the
//! checksums hold.

use verbsim_ipc::ether::RuleId;
use verbsim_shm::ring::Words;

use super::Links;
use crate::raw::Arrival;

/// A bit that no packet's cell has.
const MARK: u64 = 1 << 23;

/// What a cell says of its frame, and the frame's length, unless it holds a packet.
#[inline]
pub fn decode(words: &Words) -> Option<(Arrival, usize)> {
    let arrival = Arrival { rule: RuleId(words[1]), checksums_hold: words[2] != 0 };
    (words[0] & MARK != 0).then_some((arrival, usize::from((words[0] >> 24) as u16)))
}

impl Links {
    /// Sends the frame that `write` makes. False if it must wait for room.
    /// The peer is told by [`Self::tell`].
    #[inline]
    pub fn push_frame(
        &mut self,
        peer: usize,
        arrival: Arrival,
        length: usize,
        write: impl FnOnce(&mut [u8]),
    ) -> bool {
        self.will_tell(peer);
        let peer = &mut self.peers[peer];
        let Some(run) = peer.outbound.reserve_bytes(length) else {
            peer.outbound.ask_for_room();
            return peer.is_clogged();
        };
        write(run);
        let (first, sound) = (MARK | (length as u64) << 24, arrival.checksums_hold.into());
        peer.outbound.push(&[first, arrival.rule.0, sound, 0, 0, 0, 0, 0], length);
        true
    }
}
