//! Posting and sending frames.

use verbsim_ether::{
    ETHERNET_HEADER, Key, Layout, Mac, Tso, TsoError, VLAN_TAG, checksums_hold, fill_checksums,
    fits_mtu,
};
use verbsim_ipc::hosts::ETHERNET_MTU;
use verbsim_shm::{Readable, Writable};
use verbsim_transport::{Failure, MemoryError, SendQueue, Source};
use verbsim_wire::QpType;
use verbsim_wire::pcapng::Medium;

use super::Arrival;
use super::view::Fanout;
use crate::adapter::Adapter;
use crate::engine::Core;
use crate::error::{at_most, require};
use crate::keys::unmapped;
use crate::{Access, Detail, Error, Qp, Result, SendFlags, SendRequest, Sge};

const MAX_FRAME: usize = ETHERNET_HEADER + VLAN_TAG + ETHERNET_MTU as usize;
/// No page is smaller.
const PAGE: usize = 4096;

type Sent = std::result::Result<bool, Failure>;

#[derive(Default)]
pub(super) struct Sender {
    fanout: Fanout,
    /// A private copy of what is being sent, which the program cannot change under the parser.
    gathered: Vec<u8>,
}

impl Qp {
    /// Whether it takes [`SendFlags::IP_CSUM`].
    pub(crate) fn fills_checksums(&self, core: &Core) -> bool {
        self.binding.kind == QpType::RawPacket
            && core.device(self.binding.port.device).limits.checksum_offload
    }

    /// Checks a TSO request, and queues it with a copy of its header as inline data.
    pub(crate) fn push_tso(
        &mut self,
        core: &Core,
        request: &SendRequest,
        list: &[Sge],
    ) -> Result<()> {
        let Detail::Tso { header, size, mss } = request.detail else {
            return Err(Error::Invalid("a TSO request needs a header".into()));
        };
        let limit = self.binding.raw.as_ref().and_then(|raw| raw.init.max_tso_header).unwrap_or(0);
        require(limit > 0, "the queue pair was made without a max_tso_header")?;
        let invalid = |error: TsoError| Error::Invalid(error.to_string());
        let (size, limit) = (usize::from(size), usize::from(limit));
        if !(ETHERNET_HEADER..=limit).contains(&size) {
            return Err(invalid(TsoError::HeaderSize { size, limit }));
        }
        let (capacity, length) = (self.init.capacity, Sge::total(list));
        at_most("the TSO payload", length, core.device(self.binding.port.device).limits.max_tso)?;
        let (inline, list) = if request.flags.contains(SendFlags::INLINE) {
            at_most("the length of the inline data", length, capacity.max_inline)?;
            (list, &[][..])
        } else {
            at_most("num_sge", list.len() as u64, capacity.max_send_sge)?;
            (&[][..], list)
        };
        let inlined = size + Sge::total(inline) as usize;
        let bytes = self.machine.sends.next_inline(inlined);
        let mut room = Writable::from(&mut *bytes);
        let copied = room.put(Readable::at(header, size));
        require(copied.is_ok(), "the TSO header is not in mapped memory")?;
        for &Sge { address, length, .. } in inline {
            let unmapped = |_| Error::Unmapped { address, length: length.into() };
            room.put(Readable::at(address, length as usize)).map_err(unmapped)?;
        }
        Tso::new(&bytes[..size], mss).map_err(invalid)?;
        let mut request = *request;
        if self.init.signal_all {
            request.flags |= SendFlags::SIGNALED;
        }
        self.machine.sends.push(&request, list, inlined);
        Ok(())
    }
}

fn check_length(length: usize, layout: &Layout) -> std::result::Result<(), Failure> {
    if fits_mtu(length, layout, ETHERNET_MTU) {
        return Ok(());
    }
    let limit = (MAX_FRAME - if layout.vlan.is_some() { 0 } else { VLAN_TAG }) as u32;
    Err(Failure::FrameLength { length: length as u64, limit })
}

impl Adapter<'_> {
    /// Sends the oldest request's frames. False if a receiver's lane is full; the request then
    /// remembers how far it got.
    #[inline]
    pub(crate) fn send_raw(&mut self, queue: &mut SendQueue) -> Sent {
        let mut raw = self.binding.raw.take().unwrap_or_default();
        let sender = &mut raw.sender;
        sender.gathered.resize(MAX_FRAME, 0);
        let entry = queue.entry(queue.oldest());
        let mut progress = entry.progress();
        let sent = match entry.request.detail {
            Detail::Tso { size, mss, .. } => {
                self.send_segments(sender, queue, (size.into(), mss), &mut progress)
            }
            _ => self.send_frame(sender, queue, &mut progress.1),
        };
        if sent == Ok(false) {
            queue.entry_mut(queue.oldest()).set_progress(progress);
            self.binding.blocked = true;
        }
        self.binding.raw = Some(raw);
        sent
    }

    #[inline]
    fn gather(&self, source: Source, to: &mut [u8]) -> std::result::Result<(), Failure> {
        let (who, length) = (self.binding.accessor(), to.len() as u32);
        self.core.keys.gather(who, source, length, to.into()).map_err(Failure::Local)
    }

    #[inline]
    fn aim_at(&mut self, fanout: &mut Fanout, header: &[u8], layout: &Layout) {
        if let Some(macs) = Mac::of(header) {
            self.core.steer(
                fanout,
                (self.binding.port, self.binding.qpn),
                macs,
                Key::of(header, layout),
            );
        }
    }

    #[inline]
    fn send_frame(&mut self, sender: &mut Sender, queue: &SendQueue, copies: &mut u32) -> Sent {
        let position = queue.oldest();
        let entry = queue.entry(position);
        let frame = &mut sender.gathered[..MAX_FRAME.min(entry.length as usize)];
        let source = match queue.inline(position) {
            [] => Source::Local { list: queue.list(position), offset: 0 },
            bytes => Source::Bytes(bytes),
        };
        self.gather(source, frame)?;
        let layout = Layout::of(frame);
        check_length(entry.length as usize, &layout)?;
        let checksums_hold = match entry.request.flags.contains(SendFlags::IP_CSUM) {
            true => fill_checksums(frame, &layout),
            false => checksums_hold(frame, &layout),
        };
        self.aim_at(&mut sender.fanout, frame, &layout);
        let write = |out: &mut [u8]| out.copy_from_slice(frame);
        Ok(self.fan_out(&mut sender.fanout, (frame.len(), checksums_hold), write, copies))
    }

    fn send_segments(
        &mut self,
        sender: &mut Sender,
        queue: &SendQueue,
        (size, mss): (usize, u16),
        (frames, copies): &mut (u32, u32),
    ) -> Sent {
        let position = queue.oldest();
        let (length, list) = (queue.entry(position).length as usize - size, queue.list(position));
        let (header, inline) = queue.inline(position).split_at(size);
        let tso = Tso::new(header, mss).expect("the header was checked when it was posted");
        if *frames == 0 {
            check_length(tso.longest_frame(length), tso.layout())?;
            self.touch(list).map_err(Failure::Local)?;
        }
        self.aim_at(&mut sender.fanout, header, tso.layout());
        for segment in tso.segments(length).skip(*frames as usize) {
            let payload = &mut sender.gathered[..segment.payload.len()];
            let source = match inline {
                [] => Source::Local { list, offset: segment.payload.start as u32 },
                bytes => Source::Bytes(&bytes[segment.payload.clone()]),
            };
            self.gather(source, payload)?;
            let write = |out: &mut [u8]| _ = tso.write(&segment, payload, out);
            if !self.fan_out(&mut sender.fanout, (size + payload.len(), true), write, copies) {
                return Ok(false);
            }
            (*frames, *copies) = (*frames + 1, 0);
        }
        Ok(true)
    }

    /// Reads a byte of every page of a list, so that a request fails before any of it is sent.
    fn touch(&self, list: &[Sge]) -> std::result::Result<(), MemoryError> {
        self.core.keys.walk(
            self.binding.accessor(),
            list,
            (0, usize::MAX),
            Access::empty(),
            |piece| {
                let mut rest = piece.readable();
                while !rest.is_empty() {
                    let page = rest.take(PAGE - rest.address() as usize % PAGE);
                    Writable::from(&mut [0][..]).put(page).map_err(|_| unmapped(page))?;
                }
                Ok(())
            },
        )
    }

    /// Sends the copies of a frame after the first `done`. False if one must wait.
    #[inline]
    fn fan_out(
        &mut self,
        fanout: &mut Fanout,
        (length, checksums_hold): (usize, bool),
        write: impl Fn(&mut [u8]),
        done: &mut u32,
    ) -> bool {
        for &(peer, rule) in fanout.copies.iter().skip(*done as usize) {
            if !self.core.links.push_frame(peer, Arrival { rule, checksums_hold }, length, &write) {
                return false;
            }
            *done += 1;
        }
        if fanout.tap.is_some() || self.core.wire.recorder.is_some() {
            fanout.frame.resize(length, 0);
            write(&mut fanout.frame);
            if let Some(recorder) = &mut self.core.wire.recorder {
                recorder.capture.record(Medium::Ethernet, &[&fanout.frame]);
            }
            if let Some(tap) = &fanout.tap {
                // An interface that is down loses the frame, as a cable would.
                let _ = rustix::io::write(&**tap, &fanout.frame);
            }
        }
        for link in &fanout.links {
            link.sent_packets.add(1);
            link.sent_bytes.add(length as u64);
        }
        true
    }
}
