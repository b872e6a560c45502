"""An iWARP peer of rping, written from the RFCs, that shares no code with verbsim.

iwarp_peer.py client HOST PORT   tries each case on a persistent rping server
iwarp_peer.py server HOST PORT   knows only MPA revision 1, and takes one message
"""

import contextlib
import socket
import struct
import sys

REQUEST, REPLY = b"MPA ID Req Frame", b"MPA ID Rep Frame"
MARKERS, CRC, REJECTED, ENHANCED = 0x80, 0x40, 0x20, 0x10
WRITE, READ_REQUEST, READ_RESPONSE, SEND, TERMINATE = 0, 1, 2, 3, 7
# What rping sends: a buffer's address, key and size.
ADVERTISEMENT = struct.pack("!QII", 0x1000, 7, 8)


def crc32c(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return struct.pack("<I", crc ^ 0xFFFFFFFF)


def frame(segment: bytes) -> bytes:
    body = struct.pack("!H", len(segment)) + segment + bytes(-(2 + len(segment)) % 4)
    return body + crc32c(body)


def untagged(opcode: int, queue: int, msn: int, payload: bytes) -> bytes:
    return frame(struct.pack("!BBIIII", 0x41, 0x40 | opcode, 0, queue, msn, 0) + payload)


def tagged(opcode: int, stag: int, offset: int, payload: bytes) -> bytes:
    return frame(struct.pack("!BBIQ", 0xC1, 0x40 | opcode, stag, offset) + payload)


class Stream:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.send = connection.sendall
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def read(self, count: int) -> bytes:
        return self.socket.recv(count, socket.MSG_WAITALL) if count else b""

    def startup(self, key: bytes) -> tuple[int, int, bytes]:
        got, flags, revision, length = struct.unpack("!16sBBH", self.read(20))
        assert got == key
        return flags, revision, self.read(length)

    def segment(self, opcode: int) -> bytes:
        prefix = self.read(2)
        (length,) = struct.unpack("!H", prefix)
        body = self.read(length + -(2 + length) % 4)
        assert self.read(4) == crc32c(prefix + body)
        assert body[1] & 0xF == opcode, body
        return body[:length]

    def ends_with(self, cause: int) -> None:
        got = self.segment(TERMINATE)[18:20]
        assert got == struct.pack("!H", cause), got.hex()
        assert self.read(1) == b""
        self.socket.close()


def client(address: tuple[str, int]) -> None:
    def dial(request: bytes) -> Stream:
        stream = Stream(socket.create_connection(address))
        stream.send(request)
        return stream

    def connect() -> Stream:
        stream = dial(REQUEST + bytes([CRC, 1, 0, 0]))
        assert stream.startup(REPLY) == (CRC, 1, b"")
        return stream

    def reading() -> tuple[Stream, int, int]:
        """Brings rping to READ, which shows a key of its own. The bytes go one by one."""
        stream = connect()
        for byte in untagged(SEND, 0, 1, ADVERTISEMENT):
            stream.send(bytes([byte]))
        stag, offset, *source = struct.unpack("!IQIIQ", stream.segment(READ_REQUEST)[18:])
        assert source == [8, 7, 0x1000]
        return stream, stag, offset

    for nonsense in [b"GET / HTTP/1.1\r\n\r\n", REQUEST + bytes([0, 3, 0, 0])]:
        with contextlib.suppress(ConnectionResetError):
            assert dial(nonsense).read(1) == b""
    dial(REQUEST[:9]).socket.close()
    assert dial(REQUEST + bytes([MARKERS, 1, 0, 0])).startup(REPLY)[0] == REJECTED

    stream, stag, offset = reading()
    stream.send(tagged(READ_RESPONSE, stag, offset, b"echo me\0"))
    stream.segment(SEND)
    stream.send(untagged(SEND, 0, 2, ADVERTISEMENT))
    assert stream.segment(WRITE)[2:] == struct.pack("!IQ", 7, 0x1000) + b"echo me\0"
    stream.segment(SEND)
    stream.socket.close()

    good = untagged(SEND, 0, 1, ADVERTISEMENT)
    for message, cause in [
        (good[:-1] + bytes([good[-1] ^ 1]), 0x2002),
        (untagged(SEND, 0, 2, ADVERTISEMENT), 0x1203),
        (untagged(SEND, 0, 1, ADVERTISEMENT + b"!"), 0x1205),
        (untagged(SEND, 3, 1, b""), 0x1201),
        (frame(b"\x41"), 0x0207),
        (tagged(WRITE, 0xBAD, 0, b"x"), 0x1100),
        (tagged(READ_RESPONSE, 0, 0, b"x"), 0x0206),
    ]:
        stream = connect()
        stream.send(message)
        stream.ends_with(cause)

    stream, stag, offset = reading()
    stream.send(tagged(WRITE, stag, offset - 1, b"xx"))
    stream.ends_with(0x1101)
    print("all cases passed")


def server(address: tuple[str, int]) -> None:
    with socket.create_server(address) as listener:
        stream = Stream(listener.accept()[0])
        assert stream.startup(REQUEST)[:2] == (CRC | ENHANCED, 2)
        stream.socket.close()
        stream = Stream(listener.accept()[0])
    assert stream.startup(REQUEST) == (CRC, 1, b"")
    stream.send(REPLY + bytes([CRC, 1, 0, 0]))
    assert len(stream.segment(SEND)) == 18 + len(ADVERTISEMENT)
    print("revision 1 carried a message")


if __name__ == "__main__":
    {"client": client, "server": server}[sys.argv[1]]((sys.argv[2], int(sys.argv[3])))
