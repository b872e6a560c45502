//! The memory that a pair of processes shares: a lane in each direction.

use std::cell::UnsafeCell;
use std::io;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use crate::memory::STREAMED;
use crate::ring::{Alone, Position, Producer, Ring, Words};
use crate::sync::{AtomicU32, AtomicU64, fence};
use crate::{Readable, Shareable, Shared, Writable, guard};

const CELLS: usize = 1024;
const BULK: usize = 256 << 10;
/// In cells.
const LOOK_AHEAD: usize = 8;
type Cells = Ring<CELLS, BULK>;

/// The most bulk bytes that one cell can own.
pub const MAX_RUN: usize = Cells::MAX_RUN;

#[repr(C, align(4096))]
struct Lane {
    /// The key and queue pair with which the sender is copying directly, or 0.
    copying: Alone<AtomicU64>,
    /// The sender found the ring full, and may sleep until it is told of room.
    wants_room: Alone<AtomicU32>,
    /// The receiver has found that the two processors share no cache.
    distant: Alone<AtomicU32>,
    cells: Cells,
    bulk: Bulk,
}

#[repr(C, align(4096))]
struct Bulk(UnsafeCell<[u8; BULK]>);

impl Lane {
    /// Starts fetching what a later message of this size will use. A line takes longer to cross
    /// between processors than a message takes to handle.
    #[inline(always)]
    fn look_ahead(&self, at: Position, length: usize, fetch: impl Fn(usize)) {
        fetch(self.cells.ahead(at, LOOK_AHEAD));
        if (1..STREAMED).contains(&length) {
            let length = length.next_multiple_of(64);
            let start = Cells::place(at, 0).0 + LOOK_AHEAD / 2 * length;
            for offset in (start..start + length).step_by(64) {
                fetch(self.bulk.0.get() as usize + offset % BULK);
            }
        }
    }

    #[inline]
    fn run(&self, offset: usize, length: usize) -> Writable<'_> {
        let address = self.bulk.0.get() as u64 + offset as u64;
        // SAFETY: the ring keeps a run inside `bulk`, and no reference to the run outlives
        // [`Outbound::reserve_bytes`]'s borrow.
        unsafe { Writable::at(address, length.min(MAX_RUN)) }
    }
}

#[repr(C)]
pub struct Channel([Lane; 2]);

// SAFETY: the bulk bytes are reached only in runs that the ring hands to one side, and the rest is atomics.
unsafe impl Sync for Channel {}
// SAFETY: as above; any content is valid.
unsafe impl Shareable for Channel {}

/// One lane, which keeps its channel mapped.
struct Held {
    lane: NonNull<Lane>,
    _channel: Arc<Shared<Channel>>,
}

// SAFETY: this is a reference into a value that is `Sync`, with what keeps that alive.
unsafe impl Send for Held {}

impl Deref for Held {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        // SAFETY: the lane lies in the mapping that `_channel` holds.
        unsafe { self.lane.as_ref() }
    }
}

/// Maps a channel. The two processes pass opposite lanes; one that talks to itself passes the same.
pub fn open(file: impl AsFd, sends_on: bool, receives_on: bool) -> io::Result<(Outbound, Inbound)> {
    let channel = Arc::new(Shared::<Channel>::open(file)?);
    let hold = |lane: bool| Held {
        lane: NonNull::from(&channel.0[usize::from(lane)]),
        _channel: Arc::clone(&channel),
    };
    let outbound = Outbound { lane: hold(sends_on), producer: Producer::default() };
    Ok((outbound, Inbound { lane: hold(receives_on), next: Position::default() }))
}

pub struct Outbound {
    lane: Held,
    producer: Producer,
}

impl Outbound {
    /// The place for the next cell's bulk bytes, or `None` if the lane is full.
    #[inline(always)]
    pub fn reserve(&mut self, length: usize) -> Option<Writable<'_>> {
        let lane = &*self.lane;
        let offset = lane.cells.reserve(&mut self.producer, length)?;
        let distant = length >= STREAMED && lane.distant.0.load(Relaxed) != 0;
        Some(lane.run(offset, length).outgoing(distant))
    }

    /// [`Self::reserve`], for a writer that works out the bytes as it stores them.
    #[inline]
    pub fn reserve_bytes(&mut self, length: usize) -> Option<&mut [u8]> {
        let run = self.reserve(length)?.readable();
        // SAFETY: the run is in the mapping, and is the producer's alone until it is pushed. The
        // slice borrows the producer, so it has ended by then.
        Some(unsafe { std::slice::from_raw_parts_mut(run.address() as *mut u8, run.len()) })
    }

    #[inline(always)]
    pub fn push(&mut self, words: &Words, length: usize) {
        let lane = &*self.lane;
        lane.cells.push(&mut self.producer, words, length);
        lane.look_ahead(self.producer.next, length, guard::prefetch_to_write);
    }

    pub fn ask_for_room(&self) {
        self.lane.wants_room.0.store(1, Relaxed);
    }

    /// The count of cells that the peer has taken. It wraps.
    pub fn taken(&self) -> u32 {
        self.lane.cells.consumed().cells
    }

    /// The count of cells that have been pushed. It wraps.
    pub fn pushed(&self) -> u32 {
        self.producer.next.cells
    }

    /// Announces a direct copy. The peer's tables must be read after this.
    #[inline]
    pub fn begin_copy(&self, key: u32, slot: u32) {
        self.lane.copying.0.store(u64::from(slot) << 32 | u64::from(key), Relaxed);
        fence(SeqCst);
    }

    #[inline]
    pub fn end_copy(&self) {
        self.lane.copying.0.store(0, Release);
    }
}

pub struct Inbound {
    lane: Held,
    next: Position,
}

impl Inbound {
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.lane.cells.is_ready(self.next)
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Words> {
        self.lane.cells.peek(self.next)
    }

    /// The bulk bytes of the cell that [`Self::peek`] gives, which says that they are `length`.
    #[inline]
    pub fn bulk(&self, length: usize) -> Readable<'_> {
        self.lane.run(Cells::place(self.next, length).0, length).readable()
    }

    #[inline(always)]
    pub fn pop(&mut self, length: usize) {
        self.next = Cells::place(self.next, length).1;
    }

    /// About how many cells are ready. Starts fetching the first of them.
    #[inline]
    pub fn backlog(&self) -> u32 {
        let cells = &self.lane.cells;
        let count = cells.backlog(self.next);
        for distance in 0..(count as usize).min(LOOK_AHEAD + 1) {
            guard::prefetch(cells.ahead(self.next, distance));
        }
        count
    }

    /// Tells the sender how to copy long payloads.
    pub fn set_distant(&self, distant: bool) {
        if self.lane.distant.0.load(Relaxed) != u32::from(distant) {
            self.lane.distant.0.store(distant.into(), Relaxed);
        }
    }

    /// For a stream of messages of about `length` bytes, of which `backlog` more are ready.
    #[inline]
    pub fn look_ahead(&self, length: usize, backlog: u32) {
        if backlog as usize > LOOK_AHEAD {
            self.lane.look_ahead(self.next, length, guard::prefetch);
        }
    }

    /// Fetches the cell after the awaited one, so that finding it empty will not delay a reply.
    #[inline]
    pub fn prepare_for_one(&self) {
        guard::prefetch(self.lane.cells.ahead(self.next, 1));
    }

    /// Gives the popped cells back. True if the sender has been waiting for that.
    #[inline]
    pub fn release(&self) -> bool {
        let lane = &*self.lane;
        lane.cells.release(self.next);
        lane.wants_room.0.load(Relaxed) != 0 && lane.wants_room.0.swap(0, Relaxed) != 0
    }

    /// The key and the queue pair's slot of the peer's direct copy, if one is in progress. A copy
    /// that this misses will see what the caller changed in its tables beforehand.
    pub fn copying(&self) -> Option<(u32, u32)> {
        fence(SeqCst);
        let both = self.lane.copying.0.load(SeqCst);
        (both != 0).then_some((both as u32, (both >> 32) as u32))
    }
}
