"""Runs around an engine's container, so that only its own group reaches the ports that it opens.

PyTorch, NCCL and ZeroMQ listen on ports of their own choice, and run what they are sent. So the
container runs with a group id of its own, and the filter refuses that id's replies to strangers.
"""

import argparse
from collections.abc import Sequence

from sparkform.agent.paths import USER
from sparkform.resources.firewall.host import nftables
from sparkform.resources.firewall.host.nftables import FIRST_PACKET, REFUSE, Chains, any_of

# Marks a connection over loopback from a user who is not root.
_STRANGER = 0x1000_0000
# Linux's range for the ports that a program leaves to it, and those that the lock gives ranks.
_RANK_PORTS = "32768-65535"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fence")
    parser.add_argument("action", choices=("lay", "lift"))
    parser.add_argument("gid", type=int)
    parser.add_argument("--api", type=int, help="the port that its clients use")
    parser.add_argument("--peer", action="append", default=[], metavar="ADDRESS")
    options = parser.parse_args(arguments)
    name = f"sparkform-ranks-{options.gid}"
    if options.action == "lift":
        nftables.remove(name)
        return
    # llama.cpp's workers and other gateways may be on the same peers.
    users = nftables.user_ids(USER, "haproxy")
    nftables.install(name, rules(options.gid, options.api, options.peer, users))


def rules(gid: int, api: int | None, peers: Sequence[str], users: Sequence[int]) -> Chains:
    """`users` are those who may connect to the peers' high ports."""
    output, forward = [], []
    if peers:
        # A peer admits this host's address, whoever uses it: also a container, by masquerade.
        knock = f"ip daddr {any_of(peers)} tcp dport {_RANK_PORTS} {FIRST_PACKET}"
        output += [f"{knock} meta skuid != {any_of(users)} {REFUSE}"]
        output += [f"ip daddr {any_of(peers)} accept"]
        forward += [f"{knock} {REFUSE}"]
    if api:
        output += [f"tcp sport {api} accept"]
    output += [
        f'oifname "lo" ct state new meta skuid != 0 ct mark set ct mark | {_STRANGER:#x}',
        f'oifname "lo" ct mark & {_STRANGER:#x} == 0 accept',
        # The reset ends the half-open connection. Were those left to fill the port's queue, the
        # kernel would answer with SYN cookies, which belong to no socket and so to no group.
        f"ct direction reply meta skgid {gid} meta l4proto tcp {REFUSE}",
        f"ct direction reply meta skgid {gid} drop",
    ]
    return {"output": output, "forward": forward}
