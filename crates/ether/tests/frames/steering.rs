use verbsim_ether::*;

use crate::Shape;

fn rule(role: Role, priority: u16, tests: &[(Field, &[u8], &[u8])]) -> Rule {
    let mut pattern = Pattern::default();
    assert!(tests.iter().all(|(field, value, mask)| pattern.demand(*field, value, mask)));
    Rule { role, priority, pattern, passes_on: false }
}

fn takers(steering: &Steering<&'static str>, frame: &[u8]) -> Vec<&'static str> {
    steering.steer(&Key::of(frame, &Layout::of(frame))).copied().collect()
}

#[test]
fn rules_are_tried_by_role_and_priority() {
    let dns = rule(Role::Normal, 1, &[(Field::DestinationPort, &[0, 53], &[0xff; 2])]);
    let mut subnet = rule(Role::Normal, 2, &[(Field::DestinationIp, &[10, 0, 9, 9], &[255, 255])]);
    assert!(subnet.pattern.demand_ip(4));
    let mut steering = Steering::default();
    steering.insert(rule(Role::Default, 0, &[]), "default");
    steering.insert(subnet, "subnet");
    steering.insert(dns, "dns");
    steering.insert(rule(Role::MulticastDefault, 0, &[]), "multicast");
    let (ipv4, ipv6) = (Shape::default(), Shape { ipv6: true, ..Shape::default() });
    assert_eq!(takers(&steering, &ipv4.udp(53, &[])), ["dns"]);
    assert_eq!(takers(&steering, &ipv4.udp(54, &[])), ["subnet"]);
    assert_eq!(takers(&steering, &ipv6.udp(54, &[])), ["default"]);
    assert_eq!(takers(&steering, &[0xff; 14]), ["multicast"]);

    steering.insert(dns, "twin");
    steering.insert(Rule { priority: 0, passes_on: true, ..subnet }, "watcher");
    steering.insert(rule(Role::Sniffer, 9, &[]), "sniffer");
    assert_eq!(takers(&steering, &ipv4.udp(53, &[])), ["sniffer", "watcher", "dns", "twin"]);
}

#[test]
fn testing_the_vlan_demands_a_tag() {
    let mut steering = Steering::default();
    steering.insert(rule(Role::Normal, 0, &[(Field::Vlan, &[0, 0], &[0xe0, 0])]), "priority 0");
    assert!(takers(&steering, &Shape::default().udp(1, &[])).is_empty());
    assert_eq!(takers(&steering, &Shape { tags: 1, ..Shape::default() }.udp(1, &[])).len(), 1);
}

#[test]
fn contradictions_are_noticed() {
    let mut pattern = Pattern::default();
    assert!(pattern.demand_ip(4) && pattern.demand_ip(4));
    assert!(!pattern.demand_ip(6));
}

/// The key and flow are the customary test vector of RSS.
#[test]
fn the_hash_is_toeplitz() {
    let key = [0x6d5a56da255b0ec2u64, 0x4167253d43a38fb0, 0xd0ca2bcbae7b30b4, 0, 0];
    let key = key.map(u64::to_be_bytes).as_flattened().try_into().unwrap();
    let mut frame = Shape::default().udp(1766, &[]);
    frame[26..36].copy_from_slice(&[66, 9, 149, 187, 161, 142, 100, 80, 0x0a, 0xea]);
    let hash = |bits| {
        Rss { key, fields: HashFields::new(bits).unwrap() }.hash(&frame, &Layout::of(&frame))
    };
    assert_eq!(
        [hash(0x03), hash(0x33), hash(0xc3), hash(0x0c)],
        [0x323e8fc2, 0x323e8fc2, 0x51ccc178, 0]
    );
}

#[test]
fn the_switch_follows_a_station_and_floods_when_full() {
    let (mut switch, station) = (Switch::default(), Mac([2, 0, 0, 0, 0, 1]));
    assert_eq!(switch.egress(station), Egress::Flood);
    assert!(switch.learn(station, 1) && !switch.learn(station, 1) && switch.learn(station, 2));
    assert_eq!(switch.egress(station), Egress::Port(2));
    assert!(!switch.learn(Mac([0xff; 6]), 1));
    let others = (0..2000u16).map(|n| Mac([4, 0, 0, 0, (n >> 8) as u8, n as u8]));
    assert_eq!(others.filter(|&mac| switch.learn(mac, 3)).count(), 1023);
    switch.forget(2);
    assert_eq!(switch.egress(station), Egress::Flood);
}
