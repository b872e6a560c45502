//! Every interleaving of the ring and the doorbell. Run with `RUSTFLAGS="--cfg loom"`.
#![cfg(loom)]
#![allow(unsafe_code)]

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;
use verbsim_shm::Bell;
use verbsim_shm::ring::{Position, Producer, Ring};

type Small = Ring<2, 256>;

struct Lane {
    ring: Small,
    /// One for each cache line of bulk bytes. loom fails the test if two accesses race.
    lines: [UnsafeCell<u64>; 4],
}

// SAFETY: the ring orders the accesses to `lines`, which is what is checked.
unsafe impl Sync for Lane {}

#[test]
fn cells_and_their_bytes_arrive_in_order_across_the_wrap() {
    const LENGTHS: [usize; 4] = [128, 64, 128, 0];
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let lane = Arc::new(Lane { ring: Small::default(), lines: Default::default() });
        let sender = Arc::clone(&lane);
        let sending = thread::spawn(move || {
            let mut producer = Producer::default();
            for (number, length) in (1..).zip(LENGTHS) {
                let offset = loop {
                    match sender.ring.reserve(&mut producer, length) {
                        Some(offset) => break offset,
                        None => thread::yield_now(),
                    }
                };
                for line in &sender.lines[offset / 64..][..length / 64] {
                    // SAFETY: the run is reserved.
                    line.with_mut(|line| unsafe { *line = number });
                }
                sender.ring.push(&mut producer, &[number << 8; 8], length);
            }
        });
        let mut at = Position::default();
        for (number, length) in (1..).zip(LENGTHS) {
            while !lane.ring.is_ready(at) {
                thread::yield_now();
            }
            assert_eq!(lane.ring.peek(at).unwrap().map(|word| word >> 8), [number; 8]);
            let (offset, after) = Small::place(at, length);
            for line in &lane.lines[offset / 64..][..length / 64] {
                // SAFETY: the run is published and not yet released.
                assert_eq!(line.with(|line| unsafe { *line }), number);
            }
            at = after;
            lane.ring.release(at);
        }
        sending.join().unwrap();
    });
}

#[test]
fn a_sleeper_sees_the_work_or_is_rung_or_knows_to_look_again() {
    for attended in [false, true] {
        loom::model(move || {
            let shared = Arc::new((Small::default(), Bell::default()));
            if attended {
                shared.1.attend();
            }
            let sender = Arc::clone(&shared);
            let sending = thread::spawn(move || {
                sender.0.push(&mut Producer::default(), &[0; 8], 0);
                sender.1.claim()
            });
            let look_again = shared.1.arm();
            let seen = shared.0.is_ready(Position::default());
            assert_eq!(look_again, attended);
            assert!(sending.join().unwrap() || seen || look_again);
        });
    }
}
