//! Each failure's status, its place among the completions, and what the other side sees.

use verbsim_transport::Opcode::{FetchAdd, Read, Send, Write};
use verbsim_transport::Status::*;
use verbsim_transport::{AttrMask, Event, Sge};
use verbsim_wire::{MigrationState, Mtu, Psn, QpState, QpType};

use crate::pair::{KEY, MEMORY, Pair, RING, sge};

/// Runs a good WRITE, whatever `middle` posts, and another good WRITE.
fn between_good_writes(middle: impl FnOnce(&mut Pair)) -> Pair {
    let mut pair = Pair::rc();
    pair.ends[0].post(1, Write, &[sge(0, 8)], 0, KEY);
    middle(&mut pair);
    pair.ends[0].post(3, Write, &[sge(0, 8)], 0, KEY);
    pair.run();
    pair
}

#[test]
fn a_remote_failure_fails_both_sides_in_order() {
    let cases = [
        (Write, 0, KEY + 1, RemoteAccess, Event::AccessError),
        (Read, MEMORY - 7, KEY, RemoteAccess, Event::AccessError),
        (FetchAdd, 4, KEY, RemoteInvalidRequest, Event::RequestError),
    ];
    for (opcode, address, key, status, event) in cases {
        let [near, far] =
            between_good_writes(|pair| pair.ends[0].post(2, opcode, &[sge(0, 8)], address, key))
                .ends;
        assert_eq!(near.host.outcomes(), [(1, Success), (2, status), (3, Flushed)]);
        assert_eq!((far.host.events, far.qp.state()), (vec![event], QpState::Error));
    }
}

#[test]
fn a_local_failure_waits_for_earlier_requests_and_spares_the_peer() {
    let stray = Sge { lkey: KEY + 1, ..sge(0, 8) };
    let [near, far] = between_good_writes(|pair| pair.ends[0].post(2, Send, &[stray], 0, 0)).ends;
    assert_eq!(near.host.outcomes(), [(1, Success), (2, LocalProtection), (3, Flushed)]);
    assert_eq!(far.qp.state(), QpState::Rts);
}

#[test]
fn a_bad_receive_fails_the_sender_too() {
    let stray = Sge { lkey: KEY + 1, ..sge(0, 9) };
    for (entry, there, here) in
        [(sge(0, 8), LocalLength, RemoteInvalidRequest), (stray, LocalProtection, RemoteOperation)]
    {
        let pair = between_good_writes(|pair| {
            pair.ends[1].receive(8, &[entry]);
            pair.ends[1].receive(9, &[entry]);
            pair.ends[0].post(2, Send, &[sge(0, 9)], 0, 0);
        });
        assert_eq!(pair.ends[0].host.outcomes(), [(1, Success), (2, here), (3, Flushed)]);
        assert_eq!(pair.ends[1].host.outcomes(), [(8, there), (9, Flushed)]);
    }
}

#[test]
fn receiver_not_ready_waits_as_the_responder_says() {
    let pair = between_good_writes(|pair| {
        pair.ends[0].set(AttrMask::RNR_RETRY, |attr| attr.rnr_retry = 2);
        pair.ends[1].set(AttrMask::MIN_RNR_TIMER, |attr| attr.min_rnr_timer = 0);
        pair.ends[0].post(2, Send, &[sge(0, 8)], 0, 0);
    });
    assert_eq!(pair.ends[0].host.outcomes(), [(1, Success), (2, RnrRetryExceeded), (3, Flushed)]);
    assert_eq!(pair.now.as_millis() / 655, 2);
}

#[test]
fn a_wrong_psn_times_out_after_every_try() {
    for psn in [1000, 0xff_f000] {
        let pair = between_good_writes(|pair| {
            pair.ends[1].set(AttrMask::RQ_PSN, |attr| attr.rq_psn = Psn::new(psn))
        });
        assert_eq!(pair.ends[0].host.outcomes(), [(1, RetryExceeded), (3, Flushed)]);
        assert!((8 * 4194..8 * 5600).contains(&pair.now.as_micros()), "{:?}", pair.now);
    }
}

#[test]
fn different_mtus_fail_only_messages_of_several_packets() {
    let pair = between_good_writes(|pair| {
        pair.ends[1].set(AttrMask::PATH_MTU, |attr| attr.mtu = Mtu::B1024);
        pair.ends[0].post(2, Write, &[sge(0, 257)], 0, KEY);
    });
    assert_eq!(
        pair.ends[0].host.outcomes(),
        [(1, Success), (2, RemoteInvalidRequest), (3, Flushed)]
    );
}

#[test]
fn a_write_of_nothing_needs_no_key() {
    let pair = between_good_writes(|pair| pair.ends[0].post(2, Write, &[], 0, 0));
    assert_eq!(pair.ends[0].host.outcomes(), [(1, Success), (2, Success), (3, Success)]);
}

#[test]
fn an_unreliable_sender_that_fails_still_receives() {
    let mut pair = Pair::new(QpType::Uc, RING, 0, 1);
    pair.ends[0].post(1, Send, &[sge(MEMORY, 1)], 0, 0);
    pair.ends[0].receive(2, &[sge(0, 8)]);
    pair.ends[1].post(3, Send, &[sge(0, 8)], 0, 0);
    pair.run();
    assert_eq!(pair.ends[0].qp.state(), QpState::Sqe);
    assert_eq!(pair.ends[0].host.outcomes(), [(1, LocalProtection), (2, Success)]);
}

#[test]
fn draining_finishes_what_has_started_and_holds_the_rest() {
    let mut pair = Pair::rc();
    pair.ends[0].post(1, Write, &[sge(0, 100_000)], 0, KEY);
    pair.step();
    let mask = AttrMask::STATE | AttrMask::EN_SQD_ASYNC_NOTIFY;
    pair.ends[0].set(mask, |attr| (attr.state, attr.notify_drained) = (QpState::Sqd, true));
    pair.ends[0].post(2, Write, &[sge(0, 8)], 0, KEY);
    assert!(pair.ends[0].qp.attr().draining);
    (0..10).for_each(|_| pair.step());
    assert_eq!(pair.ends[0].host.outcomes(), [(1, Success)]);
    assert_eq!(pair.ends[0].host.events, [Event::Drained]);
    pair.ends[0].set(AttrMask::STATE, |attr| attr.state = QpState::Rts);
    pair.run();
    assert_eq!(pair.ends[0].host.outcomes(), [(1, Success), (2, Success)]);
}

#[test]
fn an_armed_pair_migrates_instead_of_failing() {
    let mut pair = Pair::rc();
    for end in &mut pair.ends {
        let mask = AttrMask::ALT_PATH | AttrMask::PATH_MIG_STATE;
        end.set(mask, |attr| (attr.alternate.port, attr.migration) = (2, MigrationState::Rearm));
    }
    pair.ends[0].post(1, Write, &[sge(0, 8)], 0, KEY);
    pair.run();
    pair.ends[0].post(2, Write, &[sge(0, 8)], 0, KEY);
    pair.primary_path_is_cut = true;
    pair.run();
    assert_eq!(pair.ends[0].host.outcomes(), [(1, Success), (2, Success)]);
    for end in pair.ends {
        assert_eq!((end.host.events, end.qp.attr().path.port), (vec![Event::Migrated], 2));
    }
}
