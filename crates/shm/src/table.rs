//! What a process publishes to its peers and its fabric, and what a fabric publishes to all.
//!
//! The owner keeps private copies of whatever guards its own memory, and never reads those back.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use verbsim_wire::bth::Malformed;

use crate::ring::Alone;
use crate::{Bell, Presence, Shareable, Testimony};

pub const MAX_QPS: usize = 1 << 18;
pub const MAX_KEYS: usize = 1 << 18;
pub const MAX_FLOWS: usize = 1 << 16;
pub const MAX_FAULTS: usize = 64;
const TESTIMONIES: usize = 256;
pub const MAX_DEVICES: usize = 64;
pub const MAX_PORTS: usize = 4;

/// A count with one writer at a time, which therefore needs no locked instruction.
#[repr(transparent)]
pub struct Tally(AtomicU64);

impl Tally {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The fabric's page, which every attached process maps.
#[repr(C)]
pub struct Board {
    epoch: AtomicU64,
    faults: AtomicU64,
}

// SAFETY: it holds only atomics.
unsafe impl Shareable for Board {}

impl Board {
    /// Changes whenever a route, a multicast group or a port's attributes may have.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Acquire)
    }

    pub fn advance(&self) {
        self.epoch.fetch_add(1, Release);
    }

    /// Changes with the list of injected faults, and is 0 if there has never been one.
    #[inline]
    pub fn faults(&self) -> u64 {
        self.faults.load(Acquire)
    }

    pub fn change_faults(&self) {
        self.faults.fetch_add(1, Release);
    }
}

/// One process's published state.
#[repr(C)]
pub struct Table {
    /// The totals of the requests that this process completed, for a run's summary.
    pub totals: Totals,
    pub presence: Presence,
    keys: [KeyRecord; MAX_KEYS],
    ports: [PortCounters; MAX_DEVICES * MAX_PORTS],
    faults: [FaultRecord; MAX_FAULTS],
    testimonies: [Testimony; TESTIMONIES],
    flows: [Flow; MAX_FLOWS],
    pub bell: Alone<Bell>,
    qps: [QpRecord; MAX_QPS],
}

// SAFETY: it holds only atomics, and padding that is never read.
unsafe impl Shareable for Table {}

impl Table {
    /// Peers write only from here on. The keys come before, since they direct others' copies.
    pub const PEERS_WRITE_FROM: usize = std::mem::offset_of!(Self, bell);

    #[inline]
    pub fn qp(&self, slot: u32) -> &QpRecord {
        &self.qps[slot as usize % MAX_QPS]
    }

    #[inline]
    pub fn key(&self, key: u32) -> &KeyRecord {
        &self.keys[key_index(key)]
    }

    #[inline]
    pub fn flow(&self, index: u32) -> &Flow {
        &self.flows[index as usize % MAX_FLOWS]
    }

    /// Queue pairs whose numbers are far apart may share one.
    pub fn testimony(&self, qpn: u32) -> &Testimony {
        &self.testimonies[qpn as usize % TESTIMONIES]
    }

    pub fn fault(&self, slot: u32) -> &FaultRecord {
        &self.faults[slot as usize % MAX_FAULTS]
    }

    /// This process's share of a port's counters. Ports count from 1.
    #[inline]
    pub fn counters(&self, device: u8, port: u8) -> &PortCounters {
        let port = usize::from(port).wrapping_sub(1) % MAX_PORTS;
        &self.ports[usize::from(device) % MAX_DEVICES * MAX_PORTS + port]
    }

    pub fn counter(&self, device: u8, port: u8, counter: Counter) -> &Tally {
        self.counters(device, port).of(counter)
    }
}

#[repr(C, align(64))]
pub struct Totals {
    /// Send requests of any opcode that completed well, and their payload.
    pub messages: Tally,
    pub bytes: Tally,
    /// Completions with an error other than a flush.
    pub errors: Tally,
}

/// What an injected fault has done in one process.
#[repr(C)]
pub struct FaultRecord {
    /// The fault that the counts are of. A later one may take the record over.
    pub id: AtomicU32,
    pub matched: Tally,
    pub struck: Tally,
}

/// Traffic on one path, counted once, by the process that moves it. Bytes are payload only.
///
/// The fabric adds it to each port on the path. `returned` is what came the other way without the
/// far process's help: the data of a direct READ.
#[repr(C, align(32))]
pub struct Flow {
    pub sent_packets: Tally,
    pub sent_bytes: Tally,
    pub returned_packets: Tally,
    pub returned_bytes: Tally,
}

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        /// What an adapter counts beyond packets and bytes: the files of `hw_counters`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter { $($(#[$doc])* $variant),* }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }
    };
}

counters! {
    Sends "rdma_sends",
    Receives "rdma_recvs",
    Writes "rdma_writes",
    Reads "rdma_reads",
    Atomics "rdma_atomics",
    DuplicateRequests "duplicate_request",
    OutOfSequence "out_of_seq_request",
    RnrNaksReceived "rcvd_rnr_err",
    RnrNaksSent "send_rnr_err",
    SequenceNaksReceived "rcvd_seq_err",
    AckTimeouts "local_ack_timeout_err",
    RetriesExceeded "retry_exceeded_err",
    RnrRetriesExceeded "retry_rnr_exceeded_err",
    RequesterErrors "req_cqe_error",
    ResponderErrors "resp_cqe_error",
    /// Unreliable messages and frames dropped because no receive was posted.
    OutOfBuffer "out_of_buffer",
    BadPkeys "bad_pkey",
    BadQkeys "bad_qkey",
    /// Packets that were corrupt, or for which no queue pair was ready.
    Discarded "rx_discards",
    /// RoCEv2 packets with a wrong ICRC, and iWARP frames with a wrong CRC.
    BadCrcs "rx_crc_errors",
}

impl Counter {
    /// What counts a datagram that is no packet.
    pub fn for_malformed(why: Malformed) -> Self {
        if why == Malformed::Icrc { Self::BadCrcs } else { Self::Discarded }
    }
}

#[repr(C, align(64))]
pub struct PortCounters([Tally; Counter::ALL.len()]);

impl PortCounters {
    #[inline(always)]
    pub fn of(&self, counter: Counter) -> &Tally {
        &self.0[counter as usize]
    }
}

/// The live state of one queue pair. Enumerations hold their codes in verbs.
#[repr(C, align(128))]
pub struct QpRecord {
    pub qpn: AtomicU32,
    pub kind: AtomicU32,
    pub state: AtomicU32,
    pub migration: AtomicU32,
    pub device: AtomicU32,
    /// 0 until the queue pair has a port.
    pub port: AtomicU32,
    pub pd: AtomicU32,
    pub access: AtomicU32,
    pub pkey: AtomicU32,
    pub mtu: AtomicU32,
    pub max_responder_reads: AtomicU32,
    pub max_requester_reads: AtomicU32,
    pub min_rnr_timer: AtomicU32,
    pub remote_qpn: AtomicU32,
    /// The process and record that this queue pair's path leads to; process 0 if it has none.
    pub remote_process: AtomicU32,
    pub remote_slot: AtomicU32,
    pub live: LiveQp,
}

/// The part of a [`QpRecord`] that changes with each message, on a cache line for each direction.
#[repr(C, align(64))]
pub struct LiveQp {
    pub sq_psn: AtomicU32,
    /// The send requests that completed well, and their payload.
    pub messages: Tally,
    pub bytes: Tally,
    _rest_of_line: [AtomicU64; 5],
    /// The next PSN expected. A peer that copies directly advances it on the owner's behalf.
    pub rq_psn: AtomicU32,
}

/// A key is six bits that tell processes apart, an index, and a byte that changes with each use.
#[inline]
pub fn key_index(key: u32) -> usize {
    (key >> 8) as usize % MAX_KEYS
}

/// A region that peers may copy to or from directly.
#[repr(C, align(64))]
pub struct KeyRecord {
    /// 0 while there is none. It is stored last and cleared first.
    pub key: AtomicU32,
    pub pd: AtomicU32,
    pub access: AtomicU32,
    pub iova: AtomicU64,
    pub length: AtomicU64,
    /// Where `iova` lies in the owner's address space.
    pub address: AtomicU64,
    /// The owner's addresses that peers may map, if any.
    pub shared_start: AtomicU64,
    pub shared_end: AtomicU64,
}
