"""Set ConnectX interfaces through netplan, prove them with a ping, and undo them if it fails."""

import re
import time
from dataclasses import replace
from pathlib import Path

from sparkform.agent.jobs import Job, Progress
from sparkform.agent.paths import NETPLAN_FILE
from sparkform.agent.protocol import Data
from sparkform.agent.system import Failure, read_text, run, tail, write_file

JOB = "links"
# The peers are being set up at the same moment.
PATIENCE_SECONDS = 20
IP_AND_ICMP_HEADERS = 28


class Proof(Data):
    """A full-size packet that may not be split must reach one of `peers`, and return."""

    address: str
    mtu: int
    peers: list[str]


class ProveLinks(Job[None]):
    proofs: list[Proof]

    def run(self, progress: Progress) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for proof in self.proofs:
            progress(f"pinging from {proof.address}")
            while not answers_ping(proof):
                if time.monotonic() > deadline:
                    cause = (
                        f"small packets pass but those of {proof.mtu} bytes do not, so raise the "
                        "switch's MTU or lower `mtu`"
                        if answers_ping(replace(proof, mtu=84))
                        else "check the cable, or name the `ports`"
                    )
                    raise Failure(f"no answer from {' or '.join(proof.peers)}: {cause}")
                time.sleep(0.2)


class SetLinks(ProveLinks):
    text: str
    activate: list[str]

    def run(self, progress: Progress) -> None:
        before = read_text(NETPLAN_FILE)
        try:
            progress("setting addresses")
            _apply(self.text, self.activate)
            super().run(progress)
        except Failure as failure:
            _apply(before, self.activate)
            raise Failure(f"{failure}; the change was undone", failure.log) from None


def remove_all() -> None:
    if NETPLAN_FILE.exists():
        _apply("", [])


def answers_ping(proof: Proof, seconds: int = 1) -> bool:
    size = proof.mtu - IP_AND_ICMP_HEADERS
    options = "-c", "1", "-W", str(seconds), "-M", "do", "-s", str(size), "-I", proof.address
    return any(not run("ping", *options, peer, check=False).returncode for peer in proof.peers)


def _named(text: str) -> set[str]:
    return set(re.findall(r"^    (en\w+):$", text, re.MULTILINE))


def _apply(text: str, activate: list[str]) -> None:
    """`netplan apply` would restart every interface, the one that SSH comes in by included."""
    released = _named(read_text(NETPLAN_FILE)) - _named(text)
    for name in released:
        run("nmcli", "connection", "down", f"netplan-{name}", check=False)
    if text:
        write_file(NETPLAN_FILE, text, 0o600)
    else:
        NETPLAN_FILE.unlink(missing_ok=True)
    if (generated := run("netplan", "generate", check=False)).returncode:
        raise Failure("netplan rejects the host's files", tail(generated.stdout))
    run("nmcli", "connection", "reload", check=False)
    run("networkctl", "reload", check=False)
    for name in released:
        run("ip", "-4", "address", "flush", "dev", name, check=False)
        run("ip", "link", "set", name, "mtu", "1500", check=False)
    for name in sorted(_named(text).intersection(activate)):
        if Path(f"/run/NetworkManager/system-connections/netplan-{name}.nmconnection").exists():
            run("nmcli", "--wait", "20", "connection", "up", f"netplan-{name}")
        else:
            run("networkctl", "reconfigure", name)
