//! What happens when a particular message is lost, late or refused.

use verbsim_ipc::cm::EventKind::*;
use verbsim_ipc::cm::{Command, Id, PortSpace};
use verbsim_wire::mad::cm::{Message, reason};
use verbsim_wire::{QpState, QpType, Qpn};

use crate::network::{CLIENT, Network, SERVER, terms};

/// The network, the client's id and the server's, with the request read and unanswered.
fn requested() -> (Network, Id, Id) {
    let mut network = Network::new(1);
    network.listen(PortSpace::Tcp, QpType::Rc, 0);
    let client = network.dial(PortSpace::Tcp, QpType::Rc, terms(17));
    network.flush();
    let server = network.expect(SERVER, ConnectRequest, 0).id;
    (network, client, server)
}

/// As far as the RTU, which is in flight.
fn confirmed() -> (Network, Id, Id) {
    let (mut network, client, server) = requested();
    network.accept(SERVER, server, Some(terms(18))).unwrap();
    network.flush();
    network.expect(CLIENT, ConnectResponse, 0);
    network.accept(CLIENT, client, None).unwrap();
    (network, client, server)
}

fn established() -> (Network, Id, Id) {
    let (mut network, client, server) = confirmed();
    network.flush();
    network.expect(SERVER, Established, 0);
    (network, client, server)
}

#[test]
fn an_unanswered_request_goes_sixteen_times_in_about_eighty_seconds() {
    let mut network = Network::new(1);
    network.dial(PortSpace::Tcp, QpType::Rc, terms(17));
    let waited: std::time::Duration = std::iter::from_fn(|| network.wait()).sum();
    assert_eq!((network.in_flight.len(), waited.as_secs()), (16, 77));
    network.expect(CLIENT, Unreachable, -libc::ETIMEDOUT);
    network.finish();
}

#[test]
fn a_slow_listener_asks_for_time_and_sees_one_request() {
    let (mut network, ..) = requested();
    network.wait();
    assert!(matches!(network.flush()[..], [Message::Req(_), Message::Mra(_)]));
    assert_eq!(network.wait().unwrap().as_secs(), 69);
    assert_eq!(network.event(SERVER), None);
    network.finish();
}

#[test]
fn a_lost_rtu_is_sent_again() {
    let (mut network, ..) = confirmed();
    network.in_flight.clear();
    network.wait();
    assert!(matches!(network.flush()[..], [Message::Rep(_), Message::Rtu(_)]));
    network.expect(SERVER, Established, 0);
    assert_eq!(network.event(CLIENT), None);
}

#[test]
fn data_can_stand_in_for_the_rtu() {
    let (mut network, _, server) = confirmed();
    network.call(SERVER, Command::Establish(server)).unwrap();
    network.flush();
    network.expect(SERVER, Established, 0);
    assert_eq!((network.event(SERVER), network.wait()), (None, None));
}

#[test]
fn a_caller_that_gives_up_withdraws_its_request() {
    let (mut network, client, server) = requested();
    network.call(CLIENT, Command::Destroy(client)).unwrap();
    network.flush();
    assert_eq!(network.accept(SERVER, server, Some(terms(18))).unwrap_err().errno(), libc::EINVAL);
    network.finish();
}

#[test]
fn a_full_backlog_drops_requests_until_there_is_room() {
    let mut network = Network::new(1);
    network.listen(PortSpace::Tcp, QpType::Rc, 1);
    for qpn in [17, 18] {
        network.dial(PortSpace::Tcp, QpType::Rc, terms(qpn));
        network.flush();
    }
    assert_eq!(network.expect(SERVER, ConnectRequest, 0).parameters.qpn, Qpn(17));
    assert_eq!((network.event(SERVER), network.event(CLIENT)), (None, None));
    network.wait();
    network.flush();
    assert_eq!(network.expect(SERVER, ConnectRequest, 0).parameters.qpn, Qpn(18));
    network.finish();
}

#[test]
fn crossing_disconnections_give_one_event_each_and_then_the_time_wait_ends() {
    let (mut network, client, server) = established();
    network.call(CLIENT, Command::Disconnect(client)).unwrap();
    network.call(SERVER, Command::Disconnect(server)).unwrap();
    network.flush();
    assert_eq!(network.wait().unwrap().as_millis(), 536);
    for node in [CLIENT, SERVER] {
        network.expect(node, Disconnected, 0);
        network.expect(node, TimewaitExit, 0);
        assert_eq!(network.event(node), None);
    }
}

#[test]
fn a_disconnection_that_nobody_answers_times_out() {
    let (mut network, client, _) = established();
    network.call(CLIENT, Command::Disconnect(client)).unwrap();
    while network.wait().is_some() {}
    network.expect(CLIENT, Disconnected, -libc::ETIMEDOUT);
}

#[test]
fn a_destroyed_id_repeats_its_disconnection() {
    let (mut network, client, _) = established();
    network.call(CLIENT, Command::Destroy(client)).unwrap();
    network.in_flight.clear();
    network.wait();
    network.flush();
    network.expect(SERVER, Disconnected, 0);
    network.finish();
}

#[test]
fn a_second_connection_from_one_queue_pair_ends_the_stale_one() {
    let (mut network, ..) = established();
    network.dial(PortSpace::Tcp, QpType::Rc, terms(17));
    network.flush();
    network.expect(CLIENT, Disconnected, 0);
    network.expect(CLIENT, Rejected, reason::STALE_CONNECTION.into());
    network.finish();
}

#[test]
fn xrc_gives_each_side_only_its_own_half_of_the_attributes() {
    let mut network = Network::new(1);
    network.listen(PortSpace::Ib, QpType::XrcTarget, 0);
    let client = network.dial(PortSpace::Ib, QpType::XrcInitiator, terms(17));
    network.flush();
    let server = network.expect(SERVER, ConnectRequest, 0).id;
    network.accept(SERVER, server, Some(terms(18))).unwrap();
    network.flush();
    assert_eq!(network.expect(CLIENT, ConnectResponse, 0).parameters.qpn, Qpn(18));
    let halves = [(CLIENT, client), (SERVER, server)].map(|(node, id)| {
        let [rtr, rts] = [QpState::Rtr, QpState::Rts].map(|to| network.attributes(node, id, to));
        (rts.max_rd_atomic, rtr.max_dest_rd_atomic)
    });
    assert_eq!(halves, [(Some(4), None), (None, Some(4))]);
}

#[test]
fn a_lost_sidr_reply_is_sent_again_without_a_second_request() {
    let mut network = Network::new(1);
    network.listen(PortSpace::Udp, QpType::Ud, 0);
    network.dial(PortSpace::Udp, QpType::Ud, terms(17));
    network.flush();
    let server = network.expect(SERVER, ConnectRequest, 0).id;
    network.accept(SERVER, server, Some(terms(18))).unwrap();
    network.in_flight.clear();
    network.wait();
    network.flush();
    let answer = network.expect(CLIENT, Established, 0).parameters;
    assert_eq!((answer.qpn, answer.qkey, network.event(SERVER)), (Qpn(18), 0x0123_4567, None));
    network.finish();
}

#[test]
fn a_server_that_still_has_a_connection_gets_a_moment_to_listen_again() {
    let (mut network, ..) = established();
    network.call(SERVER, Command::Destroy(Id(0))).unwrap();
    network.dial(PortSpace::Tcp, QpType::Rc, terms(19));
    network.flush();
    assert_eq!(network.wait().unwrap().as_millis(), 500);
    network.flush();
    network.expect(CLIENT, Rejected, reason::INVALID_SERVICE_ID.into());
    network.dial(PortSpace::Tcp, QpType::Rc, terms(20));
    network.flush();
    network.listen(PortSpace::Tcp, QpType::Rc, 0);
    assert_eq!(network.expect(SERVER, ConnectRequest, 0).parameters.qpn, Qpn(20));
}
