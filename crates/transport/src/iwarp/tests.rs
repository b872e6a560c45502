//! Two streams joined by queues of encoded segments.

use std::collections::VecDeque;
use std::ops::Range;

use proptest::prelude::*;
use verbsim_wire::iwarp::{Depths, ReadRequest, ReadyToReceive, Role, Tagged};
use verbsim_wire::packet::{Packet, Remote};
use verbsim_wire::{QpType, Rkey};

use super::*;
use crate::{
    Completion, Detail, MemoryError, Note, Place, Receive, ReceiveQueue, SendEntry, SendFlags,
    SendQueue, SendRequest, Sge, Status, Tuning,
};

/// The one region: the first `REGION` bytes of an adapter's memory.
const KEY: u32 = 7;
const REGION: usize = 4096;

#[derive(Default)]
struct Adapter {
    memory: Vec<u8>,
    payload: Vec<u8>,
    wire: VecDeque<Vec<u8>>,
    room: usize,
    completions: Vec<(u64, Status, u32)>,
    events: Vec<Event>,
}

fn range(key: u32, address: u64, length: usize) -> Result<Range<usize>, MemoryError> {
    let length = length as u64;
    match address.checked_add(length) {
        _ if key != KEY => Err(MemoryError::UnknownKey { key }),
        Some(end) if end <= REGION as u64 => Ok(address as usize..end as usize),
        _ => Err(MemoryError::OutOfBounds { key, start: 0, end: REGION as u64, address, length }),
    }
}

impl LowerLayer for Adapter {
    fn send_segment(&mut self, header: &Header, source: Source, length: u32) -> Result<(), Unsent> {
        if self.wire.len() >= self.room {
            return Err(Unsent::Full);
        }
        let read =
            |key, at| Ok(&self.memory[range(key, at, length as usize).map_err(Unsent::Memory)?]);
        let payload = match source {
            Source::Bytes(bytes) => bytes,
            Source::Local { list, offset } => {
                read(list[0].lkey, list[0].address + u64::from(offset))?
            }
            Source::Remote { rkey, address } => read(rkey.0, address)?,
        };
        let mut segment = [&vec![0; header.size()], payload].concat();
        header.write(&mut segment);
        self.wire.push_back(segment);
        Ok(())
    }
}

impl Host for Adapter {
    fn store(&mut self, place: Place) -> Result<(), MemoryError> {
        let (key, address) = match place {
            Place::Local { list, offset } | Place::Receive { list, offset } => {
                (list[0].lkey, list[0].address + u64::from(offset))
            }
            Place::Remote { rkey, address } => (rkey.0, address),
        };
        self.memory[range(key, address, self.payload.len())?].copy_from_slice(&self.payload);
        Ok(())
    }
    fn check_local(&self, list: &[Sge], _: Access) -> Result<(), MemoryError> {
        range(list[0].lkey, list[0].address, list[0].length as usize).map(drop)
    }
    fn check_remote(&self, remote: Remote, _: Access) -> Result<(), MemoryError> {
        range(remote.rkey.0, remote.address, remote.length as usize).map(drop)
    }
    fn invalidate(&mut self, rkey: Rkey) -> Result<(), MemoryError> {
        Err(MemoryError::UnknownKey { key: rkey.0 })
    }
    fn complete(&mut self, completion: Completion) {
        self.completions.push((completion.id, completion.status, completion.length));
    }
    fn raise(&mut self, event: Event) {
        self.events.push(event);
    }
    fn failed(&mut self, _: &Failure, _: Option<&SendEntry>, _: Option<u64>) {}
    fn note(&mut self, _: Note) {}
    fn send(&mut self, _: &Packet, _: Source, _: &Detail) -> Result<(), Unsent> {
        unreachable!()
    }
    fn store_bytes(&mut self, _: &[Sge], _: &[u8]) -> Result<(), MemoryError> {
        unreachable!()
    }
    fn atomic(&mut self, _: &Packet) -> Result<u64, MemoryError> {
        unreachable!()
    }
    fn execute(&mut self, _: &SendRequest) -> Result<(), Failure> {
        unreachable!()
    }
    fn select_srq(&mut self, _: u32) -> bool {
        unreachable!()
    }
    fn take_shared(&mut self, _: &mut Receive) -> bool {
        unreachable!()
    }
}

struct End {
    qp: QueuePair,
    stream: Stream,
    host: Adapter,
    ended: Option<Ended>,
}

impl End {
    fn new(role: Role, ready: ReadyToReceive, depths: Depths) -> Self {
        let tuning = Tuning { segment: 0, window: 1, lazy_acks: false, max_message: 0 };
        let (sends, receives) = (SendQueue::new(64, 1, 0), Some(ReceiveQueue::new(64, 1)));
        let mut qp = QueuePair::new(Qpn(9), QpType::Rc, sends, receives, tuning);
        let memory = (0..REGION).map(|index| (index % 251) as u8 + role as u8).collect();
        let mut host = Adapter { memory, room: 3, ..Adapter::default() };
        let terms = Terms { role, crc: true, depths, ready };
        let sink_access = Access::LOCAL_WRITE;
        let settings = Settings {
            qpn: Qpn(9),
            port: 1,
            terms,
            max_segment: 64,
            max_message: 1 << 20,
            sink_access,
        };
        Self { stream: Stream::open(settings, &mut qp, &mut host), qp, host, ended: None }
    }

    fn post(&mut self, id: u64, opcode: Opcode, local: u64, length: u32, address: u64) {
        let detail = Detail::Remote { address, rkey: Rkey(KEY) };
        let request =
            SendRequest { id, opcode, flags: SendFlags::SIGNALED, detail, ..Default::default() };
        self.qp.sends.push(&request, &[Sge { address: local, length, lkey: KEY }], 0);
    }

    fn post_receive(&mut self, id: u64, address: u64, length: u32) {
        self.qp.receives.as_mut().unwrap().push(id, &[Sge { address, length, lkey: KEY }]);
    }

    fn take(&mut self, header: &Header, payload: &[u8]) {
        if self.ended.is_none() {
            self.host.payload = payload.to_vec();
            self.ended = self.stream.receive(&mut self.qp, header, payload, &mut self.host).err();
        }
    }

    fn send_to(&mut self, peer: &mut Self) {
        if self.ended.is_none() {
            self.ended = self.stream.transmit(&mut self.qp, &mut self.host).err();
        }
        if self.ended.is_none() {
            self.stream.written(&mut self.qp, &mut self.host);
        }
        for segment in self.host.wire.drain(..) {
            let (header, payload) = Header::parse(&segment).unwrap();
            peer.take(&header, payload);
        }
        if let Some(Ended { terminate: Some(terminate) }) = self.ended {
            peer.take(&Header::Terminate, &terminate.to_bytes());
        }
    }

    fn cause(&self) -> Option<Cause> {
        Some(self.ended?.terminate?.cause)
    }
}

const DEPTHS: Depths = Depths { ird: 2, ord: 2 };

fn pair(ready: ReadyToReceive) -> (End, End) {
    (End::new(Role::Initiator, ready, DEPTHS), End::new(Role::Responder, ready, DEPTHS))
}

fn settle(a: &mut End, b: &mut End) {
    for _ in 0..100 {
        a.send_to(b);
        b.send_to(a);
    }
}

#[test]
fn a_responder_speaks_first_only_after_a_greeting() {
    for (ready, expected) in [(ReadyToReceive::empty(), 0), (ReadyToReceive::WRITE, 1)] {
        let (mut a, mut b) = pair(ready);
        a.post_receive(1, 0, 8);
        b.post(2, Opcode::Send, 0, 8, 0);
        settle(&mut a, &mut b);
        assert_eq!((a.host.completions.len(), b.host.completions.len()), (expected, expected));
    }
}

#[test]
fn only_a_silent_peer_is_greeted_again() {
    let (mut a, mut b) = pair(ReadyToReceive::WRITE);
    for greetings in [1, 0] {
        settle(&mut a, &mut b);
        a.stream.greet_again();
        a.stream.transmit(&mut a.qp, &mut a.host).unwrap();
        assert_eq!(a.host.wire.len(), greetings);
        b.post(1, Opcode::Write, 0, 1, 0);
    }
}

#[test]
fn a_send_that_finds_no_receive_ends_the_stream() {
    let (mut a, mut b) = pair(ReadyToReceive::WRITE);
    a.post_receive(1, 0, 8);
    a.post(2, Opcode::Send, 0, 8, 0);
    settle(&mut a, &mut b);
    assert_eq!((b.cause(), &b.host.events[..]), (Some(Cause::NO_BUFFER), &[Event::Fatal][..]));
    assert_eq!(a.host.completions, [(2, Status::Success, 8), (1, Status::Flushed, 0)]);
    assert_eq!((a.qp.state(), b.qp.state()), (QpState::Error, QpState::Error));
}

#[test]
fn a_send_that_is_too_long_fails_its_receive() {
    let (mut a, mut b) = pair(ReadyToReceive::WRITE);
    b.post_receive(1, 0, 99);
    a.post(2, Opcode::Send, 0, 100, 0);
    settle(&mut a, &mut b);
    assert_eq!((b.cause(), b.host.completions[0].1), (Some(Cause::TOO_LONG), Status::LocalLength));
}

#[test]
fn a_read_past_the_region_fails_and_a_write_raises_an_event() {
    let (mut a, mut b) = pair(ReadyToReceive::WRITE);
    a.post(1, Opcode::Read, 0, 2, REGION as u64 - 1);
    settle(&mut a, &mut b);
    assert_eq!(
        (b.cause(), a.host.completions[0].1),
        (Some(Cause::OUT_OF_BOUNDS), Status::RemoteAccess)
    );

    let (mut a, mut b) = pair(ReadyToReceive::WRITE);
    a.post(1, Opcode::Write, 0, 2, REGION as u64 - 1);
    settle(&mut a, &mut b);
    assert_eq!(b.cause(), Some(Cause::TAGGED_OUT_OF_BOUNDS));
    assert_eq!([a.host.events, b.host.events], [[Event::AccessError]; 2]);
}

#[test]
fn reads_beyond_the_agreed_depths_are_errors() {
    let mut a = End::new(Role::Initiator, ReadyToReceive::empty(), Depths { ird: 0, ord: 3 });
    let mut b = End::new(Role::Responder, ReadyToReceive::empty(), DEPTHS);
    (0..3).for_each(|id| a.post(id, Opcode::Read, 0, 8, 0));
    settle(&mut a, &mut b);
    assert_eq!(b.cause(), Some(Cause::NO_BUFFER));

    let mut a = End::new(Role::Initiator, ReadyToReceive::empty(), Depths::default());
    a.post(1, Opcode::Read, 0, 8, 0);
    a.send_to(&mut b);
    assert_eq!(a.host.completions, [(1, Status::LocalOperation, 8)]);
}

#[test]
fn a_read_response_goes_only_where_it_was_asked_for() {
    let (mut a, mut b) = pair(ReadyToReceive::WRITE);
    let before = a.host.memory.clone();
    a.post(1, Opcode::Read, 16, 4, 0);
    a.send_to(&mut b);
    a.take(
        &Header::ReadResponse { to: Tagged { stag: Rkey(KEY), offset: 17 }, last: true },
        b"evil",
    );
    assert_eq!((a.host.completions[0].1, a.host.memory), (Status::BadResponse, before));
}

fn any_header() -> impl Strategy<Value = Header> {
    let tagged = || {
        let offset = prop_oneof![0..5000u64, Just(u64::MAX)];
        (6..8u32, offset).prop_map(|(stag, offset)| Tagged { stag: Rkey(stag), offset })
    };
    (0..5, tagged(), tagged(), 0..3u32, 0..3u32, any::<bool>()).prop_map(
        |(kind, to, source, msn, n, last)| match kind {
            0 => Header::Write { to, last },
            1 => Header::ReadResponse { to, last },
            2 => Header::Send { msn, offset: n, solicited: last, invalidate: None, last },
            3 => Header::ReadRequest {
                msn,
                request: ReadRequest { sink: to, length: n << 10, source },
            },
            _ => Header::Terminate,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn requests_in_both_directions_complete_in_order_with_their_data(
        requests in prop::collection::vec((0..3usize, 0..=190u32), 1..10),
    ) {
        let (mut a, mut b) = pair(ReadyToReceive::WRITE);
        let original = [a.host.memory.clone(), b.host.memory.clone()];
        // Each request moves the start of one memory to a slot of its own in the other.
        let slot = |side: usize, id: usize| 200 + 380 * id as u64 + 190 * side as u64;
        for (id, &(kind, length)) in requests.iter().enumerate() {
            for side in 0..2 {
                let (from, to) = if side == 0 { (&mut a, &mut b) } else { (&mut b, &mut a) };
                match kind {
                    0 => from.post(id as u64, Opcode::Read, slot(side, id), length, 0),
                    1 => from.post(id as u64, Opcode::Write, 0, length, slot(side, id)),
                    _ => {
                        to.post_receive(100, slot(side, id), length);
                        from.post(id as u64, Opcode::Send, 0, length, 0);
                    }
                }
            }
        }
        settle(&mut a, &mut b);
        for (side, end) in [&a, &b].into_iter().enumerate() {
            let sends = end.host.completions.iter().filter(|done| done.0 != 100).map(|done| (done.0, done.1));
            prop_assert!(sends.eq((0..requests.len() as u64).map(|id| (id, Status::Success))));
            for (id, &(kind, length)) in requests.iter().enumerate() {
                let (at, length) = (slot(if kind == 0 { side } else { 1 - side }, id), length as usize);
                prop_assert_eq!(&end.host.memory[at as usize..][..length], &original[1 - side][..length]);
            }
        }
    }

    #[test]
    fn any_segments_end_each_request_exactly_once(
        segments in prop::collection::vec((any_header(), 0..3usize), 1..8),
    ) {
        let (mut a, mut b) = pair(ReadyToReceive::WRITE);
        a.post(0, Opcode::Read, 0, 2, 0);
        a.post(1, Opcode::Write, 0, 2, 0);
        a.post_receive(2, 0, 3);
        a.send_to(&mut b);
        segments.iter().for_each(|(header, length)| a.take(header, &[1, 2][..*length]));
        a.stream.close(&mut a.qp, &mut a.host);
        let mut ended: Vec<_> = a.host.completions.iter().map(|done| done.0).collect();
        ended.sort_unstable();
        prop_assert_eq!(ended, [0, 1, 2]);
    }
}
