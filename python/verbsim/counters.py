"""What `verbsim stat --json` prints, as types."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields


@dataclass(frozen=True)
class PortCounters:
    """One port's packets and payload, and those of its error counts that are not zero."""

    node: str
    ifname: str
    port: int
    state: str
    tx_bytes: int
    tx_packets: int
    rx_bytes: int
    rx_packets: int
    errors: Mapping[str, int]


@dataclass(frozen=True)
class Counters:
    """A fabric's totals: send requests that succeeded, their payload, and error completions."""

    messages: int
    bytes: int
    errors: int
    ports: tuple[PortCounters, ...]

    def port(self, node: str, device: str = "vsim0", port: int = 1) -> PortCounters:
        """The counters of one port."""
        for found in self.ports:
            if (found.node, found.ifname, found.port) == (node, device, port):
                return found
        raise KeyError(f"{node} has no port {device}/{port}")


def parse(text: str) -> Counters:
    """Reads the command's output."""
    stat = json.loads(text)
    names = [field.name for field in fields(PortCounters)]
    ports = tuple(PortCounters(**{name: port[name] for name in names}) for port in stat["ports"])
    return Counters(stat["messages"], stat["bytes"], stat["errors"], ports)
