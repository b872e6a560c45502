use etherparse::TcpHeader;
use proptest::collection::vec;
use proptest::prelude::*;
use verbsim_ether::*;

use crate::{Shape, seeded};

fn shapes() -> impl Strategy<Value = Shape> {
    let id = prop_oneof![any::<u16>(), 65530u16..];
    (0..3u8, any::<bool>(), 0..11usize, id).prop_map(|(tags, ipv6, options, id)| Shape {
        tags,
        ipv6,
        options,
        id,
    })
}

fn tcp_headers() -> impl Strategy<Value = TcpHeader> {
    let sequence = prop_oneof![any::<u32>(), u32::MAX - 3000..];
    (sequence, any::<[bool; 5]>(), 0..11usize).prop_map(|(sequence, flags, words)| {
        let mut header = TcpHeader::new(1234, 80, sequence, 999);
        [header.fin, header.psh, header.cwr, header.ack, header.ece] = flags;
        header.set_options_raw(&vec![1; words * 4]).unwrap();
        header
    })
}

fn cut(header: &[u8], payload: &[u8], mss: u16) -> Result<Vec<Vec<u8>>, TsoError> {
    let tso = Tso::new(header, mss)?;
    let frames = tso.segments(payload.len()).map(|segment| {
        let mut frame = vec![0xaa; tso.longest_frame(payload.len())];
        let length = tso.write(&segment, &payload[segment.payload.clone()], &mut frame);
        frame[..length].to_vec()
    });
    Ok(frames.collect())
}

fn spoil_checksums(frame: &mut [u8], junk: u8) {
    let layout = Layout::of(frame);
    let (network, transport) = (layout.network.unwrap(), layout.transport.unwrap());
    if !network.is_ipv6 {
        frame[network.start + 10] ^= junk;
    }
    frame[transport.start + if transport.protocol == Protocol::Tcp { 17 } else { 7 }] ^= junk;
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn segments_equal_frames_built_one_by_one(
        shape in shapes(),
        tcp in tcp_headers(),
        payload in vec(any::<u8>(), 0..5000),
        mss in prop_oneof![1..40u16, 1..2000u16, Just(u16::MAX)],
        junk: u8,
    ) {
        let mut header = shape.tcp(tcp.clone(), &[]);
        spoil_checksums(&mut header, junk);
        let frames = cut(&header, &payload, mss).unwrap();
        let mut parts: Vec<&[u8]> = payload.chunks(mss.into()).collect();
        parts.resize(parts.len().max(1), &[]);
        prop_assert_eq!(frames.len(), parts.len());
        for (index, (frame, part)) in frames.iter().zip(&parts).enumerate() {
            let mut tcp = tcp.clone();
            tcp.sequence_number = tcp.sequence_number.wrapping_add(index as u32 * u32::from(mss));
            tcp.cwr &= index == 0;
            tcp.fin &= index + 1 == parts.len();
            tcp.psh &= index + 1 == parts.len();
            let shape = Shape { id: shape.id.wrapping_add(index as u16), ..shape };
            prop_assert_eq!(frame, &shape.tcp(tcp, part));
        }
    }

    #[test]
    fn checksums_are_filled_and_damage_is_seen(
        shape in shapes(),
        tcp in proptest::option::of(tcp_headers()),
        payload in vec(any::<u8>(), 1..2000),
        padding in 0..9usize,
        junk: u8,
    ) {
        let mut good = tcp.map_or_else(|| shape.udp(53, &payload), |tcp| shape.tcp(tcp, &payload));
        let last = good.len() - 1;
        good.extend(vec![0x55; padding]);
        let (layout, mut frame) = (Layout::of(&good), good.clone());
        spoil_checksums(&mut frame, junk);
        fill_checksums(&mut frame, &layout);
        prop_assert_eq!(&frame, &good);
        prop_assert!(checksums_hold(&frame, &layout));
        frame[last] ^= 1;
        prop_assert!(!checksums_hold(&frame, &layout));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10_000, ..seeded() })]

    #[test]
    fn a_mangled_header_is_refused_or_gives_sound_frames(
        shape in shapes(),
        tcp in tcp_headers(),
        edits in vec(any::<(prop::sample::Index, u8)>(), 0..6),
        kept in proptest::option::of(any::<prop::sample::Index>()),
    ) {
        let mut header = shape.tcp(tcp, &[]);
        edits.iter().for_each(|(at, byte)| *at.get_mut(&mut header) = *byte);
        header.truncate(kept.map_or(usize::MAX, |kept| kept.index(header.len())));
        for frame in cut(&header, &[7; 25], 10).unwrap_or_default() {
            prop_assert!(checksums_hold(&frame, &Layout::of(&frame)));
        }
        let layout = Layout::of(&header);
        prop_assert!(Pattern::default().matches(&Key::of(&header, &layout)));
        Rss { key: [3; 40], fields: HashFields::new(0xff).unwrap() }.hash(&header, &layout);
        checksums_hold(&header, &layout);
        let filled = fill_checksums(&mut header, &layout);
        prop_assert_eq!(filled, checksums_hold(&header, &layout));
        prop_assert_eq!(Layout::of(&header), layout);
    }
}

#[test]
fn the_usual_mss_leaves_a_short_last_segment() {
    let mut tcp = TcpHeader::new(1, 2, 3, 4);
    tcp.set_options_raw(&[1; 12]).unwrap();
    let frames = cut(&Shape::default().tcp(tcp, &[]), &[0; 4000], 1448).unwrap();
    assert_eq!(frames.iter().map(|frame| frame.len() - 66).collect::<Vec<_>>(), [1448, 1448, 1104]);
}

#[test]
fn each_bad_header_has_its_own_error() {
    let good = Shape::default().tcp(TcpHeader::new(1, 2, 3, 4), &[]);
    let error = |header: &[u8]| Tso::new(header, 100).unwrap_err();
    let with = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    assert_eq!(Tso::new(&good, 0).unwrap_err(), TsoError::ZeroMss);
    assert_eq!(error(&good[..13]), TsoError::HeaderSize { size: 13, limit: 256 });
    assert_eq!(error(&with(13, 6)), TsoError::NotIp(0x0806));
    assert_eq!(error(&with(20, 0x20)), TsoError::Fragment);
    assert_eq!(error(&with(23, 17)), TsoError::NotTcp(17));
    assert_eq!(error(&good[..50]), TsoError::Truncated(50));
    assert_eq!(error(&[&good[..], &[0]].concat()), TsoError::Surplus { size: 55, end: 54 });
}

#[test]
fn the_largest_sums_do_not_overflow() {
    let (ones, mut copy) = (vec![0xff; 1 << 18], vec![0; 1 << 18]);
    assert_eq!(Sum::copy(&mut copy, &ones).finish(), [0, 0]);
    assert_eq!(Sum::of(&copy[1..]).finish(), [0, 0xff]);
}
