"""Find where cables lead, by calling out on them. That needs no address, and sets none."""

import select
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack

from sparkform.agent.protocol import Query
from sparkform.resources.machine.links.host.netplan import PATIENCE_SECONDS, Proof

SECONDS = 3
_ARP = 0x0806
_ARP_REQUEST = bytes.fromhex("0806 0001 0800 06 04 0001")
# IEEE 802's Ethernet type for local experiments.
_TYPE = 0x88B5
_HEADER_BYTES = 14


class ListenForCalls(Query[dict[str, set[str]]]):
    """Give who is heard on each interface, for `init`."""

    # Marks this search's frames.
    token: str
    # What to say on each interface.
    calls: dict[str, str]

    def run(self) -> dict[str, set[str]]:
        taps = {name: _raw_socket(name, _TYPE) for name in self.calls}
        heard: dict[str, set[str]] = {name: set() for name in self.calls}
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            for name, tap in taps.items():
                header = b"\xff" * 6 + tap.getsockname()[4] + _TYPE.to_bytes(2, "big")
                tap.send(header + f"{self.token} {self.calls[name]} ".encode().ljust(46))
            for interface, frame in _frames(list(taps.values())):
                words = frame[_HEADER_BYTES:].decode(errors="replace").split()
                if len(words) > 1 and words[0] == self.token:
                    heard[interface].add(words[1])
        return heard


class FindPeers(Query[list[str | None]]):
    """Give the interface on which each link's peers are heard.

    Each host asks, by ARP, for its peers' future addresses. A peer that is asking too is heard
    asking, and one that is already set up answers.
    """

    interfaces: list[str]
    links: list[Proof]

    def run(self) -> list[str | None]:
        heard: list[str | None] = [None] * len(self.links)
        deadline = time.monotonic() + PATIENCE_SECONDS
        with ExitStack() as stack:
            taps = [stack.enter_context(_raw_socket(name, _ARP)) for name in self.interfaces]
            while None in heard and time.monotonic() < deadline:
                for interface, frame in _frames(taps):
                    for index, link in enumerate(self.links):
                        if socket.inet_ntoa(frame[28:32]) in link.peers:
                            heard[index] = min(heard[index] or interface, interface)
                # After listening, so that whoever was just heard hears this host too.
                for tap in taps:
                    _ask_for_peers(tap, self.links)
        return heard


def _frames(taps: list[socket.socket]) -> Iterator[tuple[str, bytes]]:
    """Wait a moment, and give what has come, each frame with its interface."""
    time.sleep(0.1)
    while ready := select.select(taps, [], [], 0)[0]:
        frame, (interface, *_) = ready[0].recvfrom(1500)
        yield interface, frame


def _raw_socket(interface: str, kind: int) -> socket.socket:
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    tap.bind((interface, kind))
    return tap


def _ask_for_peers(tap: socket.socket, links: list[Proof]) -> None:
    own = tap.getsockname()[4]
    for link in links:
        for peer in link.peers:
            question = own + socket.inet_aton(link.address) + bytes(6) + socket.inet_aton(peer)
            tap.send(b"\xff" * 6 + own + _ARP_REQUEST + question)
