//! What must hold whatever is lost, repeated or reordered.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use verbsim_transport::Opcode::{FetchAdd, Read, SendImmediate, Write, WriteImmediate};
use verbsim_transport::{Opcode, Status};
use verbsim_wire::QpType;

use crate::pair::{KEY, Pair, RING, WIRE, sge};

/// Each request has this much memory to send from and to receive in, on both sides.
const ROOM: usize = 6000;
const COUNT: usize = 20;
const COUNTER: usize = 2 * ROOM * COUNT;

fn from(index: usize) -> usize {
    index * ROOM
}

fn to(index: usize) -> usize {
    (COUNT + index) * ROOM
}

fn requests(opcodes: &'static [Opcode]) -> impl Strategy<Value = Vec<(Opcode, usize)>> {
    let length = prop_oneof![select(&[0, 1, 255, 256, 257, 2048, 4096][..]), 0..ROOM];
    prop::collection::vec((select(opcodes), length), 1..COUNT)
}

fn psn() -> impl Strategy<Value = u32> {
    prop_oneof![0xff_ff00..=0xff_ffffu32, 0..0xff_ffffu32]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn reliable_requests_happen_once_and_in_order(
        requests in requests(&[SendImmediate, Write, WriteImmediate, Read, FetchAdd]),
        tuning in select(&[WIRE, RING][..]),
        (psn, seed, harm, late) in (psn(), any::<u64>(), 0..6u64, 0..8),
    ) {
        let mut pair = Pair::new(QpType::Rc, tuning, psn, seed);
        pair.harm = harm;
        let receives = |opcode| matches!(opcode, SendImmediate | WriteImmediate);
        // Both directions at once, and each side writes to its peer's half of the places.
        let mine = |side: usize| requests.iter().copied().enumerate().skip(side).step_by(2);
        for (side, end) in pair.ends.iter_mut().enumerate() {
            end.host.memory[COUNTER..][..8].fill(0);
            for (index, (opcode, length)) in mine(side) {
                let (local, remote, length) = match opcode {
                    Read => (to(index), from(index), length),
                    FetchAdd => (to(index), COUNTER, 8),
                    _ => (from(index), to(index), length),
                };
                let list = [sge(local, length / 3), sge(local + length / 3, length - length / 3)];
                end.post(index as u64, opcode, &list, remote, KEY);
            }
        }
        (0..late).for_each(|_| pair.step());
        for (side, end) in pair.ends.iter_mut().enumerate() {
            for (index, _) in mine(1 - side).filter(|(_, (opcode, _))| receives(*opcode)) {
                end.receive(index as u64, &[sge(to(index), 100), sge(to(index) + 100, ROOM - 100)]);
            }
        }
        pair.run();
        for side in 0..2 {
            let (near, far) = (&pair.ends[side].host, &pair.ends[1 - side].host);
            let sent = near.completions.iter().filter(|done| !done.opcode.is_receive());
            let expected = mine(side).map(|(index, _)| (index as u64, Status::Success));
            prop_assert_eq!(sent.map(|done| (done.id, done.status)).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
            let received = far.completions.iter().filter(|done| done.opcode.is_receive());
            let expected = mine(side).filter(|(_, (opcode, _))| receives(*opcode));
            prop_assert_eq!(
                received.map(|done| (done.id, done.immediate, done.length)).collect::<Vec<_>>(),
                expected.map(|(index, (_, length))| (index as u64, index as u32, length as u32)).collect::<Vec<_>>()
            );
            let mut added = 0u64;
            for (index, (opcode, length)) in mine(side) {
                let (source, target) = if opcode == Read { (far, near) } else { (near, far) };
                if opcode == FetchAdd {
                    prop_assert_eq!(&near.memory[to(index)..][..8], added.to_ne_bytes());
                    added += 1;
                } else {
                    prop_assert!(source.memory[from(index)..][..length] == target.memory[to(index)..][..length]);
                }
            }
            prop_assert_eq!(&far.memory[COUNTER..][..8], added.to_ne_bytes());
        }
    }

    #[test]
    fn an_unreliable_message_arrives_whole_or_not_at_all(
        requests in requests(&[SendImmediate]),
        (psn, seed, harm) in (psn(), any::<u64>(), 0..10u64),
    ) {
        let mut pair = Pair::new(QpType::Uc, WIRE, psn, seed);
        pair.harm = harm;
        for (index, &(opcode, length)) in requests.iter().enumerate() {
            pair.ends[0].post(index as u64, opcode, &[sge(from(index), length)], 0, 0);
            pair.ends[1].receive(index as u64, &[sge(to(index), ROOM)]);
        }
        pair.run();
        let [near, far] = pair.ends.map(|end| end.host);
        prop_assert_eq!(near.outcomes(), (0..requests.len() as u64).map(|id| (id, Status::Success)).collect::<Vec<_>>());
        prop_assert!(harm > 0 || far.completions.len() == requests.len());
        for done in far.completions {
            let (index, length) = (done.immediate as usize, done.length as usize);
            prop_assert_eq!((done.status, length), (Status::Success, requests[index].1));
            prop_assert!(near.memory[from(index)..][..length] == far.memory[to(done.id as usize)..][..length]);
        }
    }
}
