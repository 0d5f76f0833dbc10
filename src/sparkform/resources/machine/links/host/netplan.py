"""Set ConnectX interfaces through netplan, prove them with a ping, and undo them if it fails."""

import re
import time
from dataclasses import replace
from pathlib import Path

from sparkform.agent.jobs import Job, Progress
from sparkform.agent.paths import NETPLAN_FILE
from sparkform.agent.protocol import Data
from sparkform.agent.system import Failure, read_text, run, write_file
from sparkform.resources.machine.links.facts import parse_rejection

JOB = "links"
# The peers are being set up at the same moment.
PATIENCE_SECONDS = 20
IP_AND_ICMP_HEADERS = 28
SMALL_PACKET = 84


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
                        if answers_ping(replace(proof, mtu=SMALL_PACKET))
                        else "check the cable and any firewall, or name the `ports`"
                    )
                    raise Failure(f"no answer from {' or '.join(proof.peers)}: {cause}")
                time.sleep(0.2)


class SetLinks(ProveLinks):
    text: str
    activate: list[str]

    def run(self, progress: Progress) -> None:
        before = read_text(NETPLAN_FILE)
        progress("setting addresses")
        if rejection := _write(self.text):
            _write(before)
            raise Failure(f"netplan rejects the host's files: {rejection}; nothing was changed")
        try:
            _activate(before, self.text, self.activate)
            super().run(progress)
        except Failure as failure:
            _write(before)
            _activate(self.text, before, self.activate)
            raise Failure(f"{failure}; the change was undone", failure.log) from None


def remove_all() -> None:
    if NETPLAN_FILE.exists():
        before = read_text(NETPLAN_FILE)
        _write("")
        # A netplan that rejects another file leaves these.
        for name in _entries(before):
            _profile(name).unlink(missing_ok=True)
        _activate(before, "", [])


def answers_ping(proof: Proof, seconds: int = 1) -> bool:
    size = proof.mtu - IP_AND_ICMP_HEADERS
    options = "-c", "1", "-W", str(seconds), "-M", "do", "-s", str(size), "-I", proof.address
    return any(not run("ping", *options, peer, check=False).returncode for peer in proof.peers)


def _entries(text: str) -> dict[str, bool]:
    """Give each interface that the file names, and whether it gets an address."""
    entries = re.findall(r"(?m)^    (en\w+):\n((?:      .*\n)*)", text)
    return {name: "addresses:" in settings for name, settings in entries}


def _profile(interface: str) -> Path:
    return Path(f"/run/NetworkManager/system-connections/netplan-{interface}.nmconnection")


def _write(text: str) -> str | None:
    """Give netplan's objection, if it has one."""
    if text:
        write_file(NETPLAN_FILE, text, 0o600)
    else:
        NETPLAN_FILE.unlink(missing_ok=True)
    generated = run("netplan", "generate", check=False)
    return parse_rejection(generated.stdout).cause if generated.returncode else None


def _activate(before: str, text: str, activate: list[str]) -> None:
    """`netplan apply` would restart every interface, the one that SSH comes in by included."""
    entries = _entries(text)
    released = [name for name, had in _entries(before).items() if had and not entries.get(name)]
    for name in released:
        run("nmcli", "connection", "down", f"netplan-{name}", check=False)
    run("nmcli", "connection", "reload", check=False)
    run("networkctl", "reload", check=False)
    for name in released:
        run("ip", "-4", "address", "flush", "dev", name, check=False)
        run("ip", "link", "set", name, "mtu", "1500", check=False)
    for name in sorted(entries.keys() & activate):
        if _profile(name).exists():
            # Nothing waits for a port that has no use.
            wait = "--wait", "20" if entries[name] else "0"
            run("nmcli", *wait, "connection", "up", f"netplan-{name}", check=entries[name])
        else:
            run("networkctl", "reconfigure", name)
