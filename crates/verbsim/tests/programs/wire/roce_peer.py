"""RoCEv2 by scapy, which shares no code with verbsim.

roce_peer.py icrc CAPTURE           checks the ICRC of each IPv4 packet
roce_peer.py pingpong OWN PEER PORT is a client of `ibv_rc_pingpong -n 1 -s 8` that first sends
                                    what must be dropped
"""

import socket
import struct
import sys
from typing import Any

from scapy.contrib.roce import BTH  # type: ignore
from scapy.layers.inet import IP, UDP  # type: ignore
from scapy.utils import rdpcap  # type: ignore

ROCE = 4791
SEND_ONLY, ACKNOWLEDGE = 0x04, 0x11
OWN_QPN = 0x77


def check_icrcs(capture: str) -> None:
    packets = [packet for packet in rdpcap(capture) if IP in packet and BTH in packet]
    for packet in packets:
        assert packet[BTH].compute_icrc(None) == bytes(packet)[-4:], packet.summary()
    print(f"{len(packets)} ICRCs agree")


class Port:
    def __init__(self, own: str, peer: str) -> None:
        self.own, self.peer = own, peer
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind((own, ROCE))

    def datagram(self, payload: bytes, **fields: int) -> bytes:
        """The ICRC assumes an IP identification that the receiver cannot know."""
        ip = IP(src=self.own, dst=self.peer, flags="DF", id=0xBEEF)
        return bytes(ip / UDP(sport=ROCE, dport=ROCE) / BTH(**fields) / payload)[28:]

    def send(self, datagram: bytes) -> None:
        self.socket.sendto(datagram, (self.peer, ROCE))

    def receive(self, opcode: int) -> Any:
        while True:
            datagram = self.socket.recv(9000)
            ip = IP(src=self.peer, dst=self.own, flags="DF", id=0)
            packet = IP(bytes(ip / UDP(sport=ROCE, dport=ROCE) / datagram))
            assert packet[BTH].compute_icrc(None) == datagram[-4:]
            if packet[BTH].opcode == opcode:
                return packet[BTH]


def pingpong(own: str, peer: str, tcp_port: int) -> None:
    port, stranger = Port(own, peer), Port("127.0.0.99", peer)
    with socket.create_connection((peer, tcp_port)) as control:
        gid = bytes(10) + b"\xff\xff" + socket.inet_aton(own)
        control.sendall(f"0000:{OWN_QPN:06x}:000005:{gid.hex()}\0".encode())
        qpn = int(control.recv(52, socket.MSG_WAITALL).split(b":")[1], 16)
        control.sendall(b"done\0")

    def ping(sender: Port = port, psn: int = 5, dqpn: int = qpn) -> bytes:
        return sender.datagram(b"pingping", opcode=SEND_ONLY, dqpn=dqpn, psn=psn, ackreq=1)

    port.send(ping()[:14] + b"!" + ping()[15:])
    port.send(ping()[:11])
    port.send(b"")
    port.send(port.datagram(b"", opcode=0x15, dqpn=qpn))
    port.send(ping(dqpn=qpn + 1))
    port.send(ping(dqpn=0xABCDEF))
    stranger.send(ping(stranger))
    port.send(ping(psn=7))
    nak = port.receive(ACKNOWLEDGE)
    assert (nak.psn, bytes(nak.payload)[0]) == (5, 0x60)

    port.send(ping())
    pong = port.receive(SEND_ONLY)
    assert pong.dqpn == OWN_QPN
    port.send(ping())
    assert port.receive(SEND_ONLY).psn == pong.psn, "an unacknowledged SEND is repeated"
    aeth = struct.pack("!I", 0x1F000001)
    port.send(port.datagram(aeth, opcode=ACKNOWLEDGE, dqpn=qpn, psn=pong.psn))


if __name__ == "__main__":
    if sys.argv[1] == "icrc":
        check_icrcs(sys.argv[2])
    else:
        pingpong(sys.argv[2], sys.argv[3], int(sys.argv[4]))
