"""Sends malformed requests over RDMA netlink, and prints the errno that each one gets."""

import errno
import socket
import struct

NETLINK_RDMA, NLMSG_ERROR, GET_DEVICE, REQUEST = 20, 2, 5 << 10 | 1, 1


def message(kind: int, payload: bytes, length: int | None = None) -> bytes:
    return struct.pack("IHHII", length or 16 + len(payload), kind, REQUEST, 7, 0) + payload


with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_RDMA) as link:
    link.bind((4242, 0))
    assert link.getsockname() == (4242, 0)
    for request in [
        b"abc",
        message(GET_DEVICE, b"", length=999),
        message(GET_DEVICE, struct.pack("HH", 200, 1)),
        message(5 << 10 | 999, b""),
        message(GET_DEVICE, bytes(60_000)),
    ]:
        link.sendto(request, (0, 0))
        reply, sender = link.recvfrom(4096)
        _, kind, _, _, address, code = struct.unpack_from("IHHIIi", reply)
        assert (kind, address, sender) == (NLMSG_ERROR, 4242, (0, 0))
        print(errno.errorcode[-code])
    link.send(message(GET_DEVICE, struct.pack("HHI", 8, 1, 0)))
    print("vsim0" if b"vsim0" in link.recv(4096) else "no device")
