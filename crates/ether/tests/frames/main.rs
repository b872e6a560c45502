//! Frames are built, and checked, by `etherparse`.

mod offloads;
mod steering;

use etherparse::{
    IpHeaders, IpNumber, Ipv4Header, Ipv6Extensions, Ipv6Header, Ipv6RawExtHeader, PacketBuilder,
    PacketBuilderStep, TcpHeader, VlanId,
};
use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// The headers below the transport's.
#[derive(Clone, Copy, Debug, Default)]
struct Shape {
    tags: u8,
    ipv6: bool,
    /// IPv4 options in words, or a destination-options header in units of eight bytes.
    options: usize,
    id: u16,
}

impl Shape {
    fn builder(self) -> PacketBuilderStep<IpHeaders> {
        let ip = if self.ipv6 {
            let header = Ipv6Header { source: [1; 16], destination: [2; 16], ..Default::default() };
            let padding = |units: usize| vec![0; units * 8 - 2];
            let destination_options = (self.options > 0)
                .then(|| Ipv6RawExtHeader::new_raw(IpNumber::TCP, &padding(self.options)).unwrap());
            IpHeaders::Ipv6(header, Ipv6Extensions { destination_options, ..Default::default() })
        } else {
            let mut header =
                Ipv4Header::new(0, 64, IpNumber::TCP, [10, 0, 0, 1], [10, 0, 1, 2]).unwrap();
            header.identification = self.id;
            header.options = vec![1; self.options * 4].as_slice().try_into().unwrap();
            IpHeaders::Ipv4(header, Default::default())
        };
        let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
        let vlan = |id| VlanId::try_new(id).unwrap();
        match self.tags {
            0 => ethernet.ip(ip),
            1 => ethernet.single_vlan(vlan(5)).ip(ip),
            _ => ethernet.double_vlan(vlan(5), vlan(6)).ip(ip),
        }
    }

    fn tcp(self, header: TcpHeader, payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        self.builder().tcp_header(header).write(&mut frame, payload).unwrap();
        frame
    }

    fn udp(self, port: u16, payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        self.builder().udp(1234, port).write(&mut frame, payload).unwrap();
        frame
    }
}
