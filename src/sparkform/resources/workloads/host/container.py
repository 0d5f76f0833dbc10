"""Runs around a container: lays out what it needs, and sees that none is left behind."""

import argparse
import time
from pathlib import Path

from sparkform.agent.manifests import make_container_cache
from sparkform.agent.network import Device, devices
from sparkform.agent.paths import CONTAINER_LABEL, DOCKER, LINK_SETTINGS
from sparkform.agent.system import Failure, run, write_file
from sparkform.resources.content.docker.host import RefreshCdi

_REMOVAL_SECONDS = 120


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("container")
    parser.add_argument("action", choices=("clear", "prepare"))
    parser.add_argument("unit")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--link", action="append", default=[], metavar="ADDRESS")
    options = parser.parse_args(arguments)
    if options.action == "clear":
        clear(options.unit)
        return
    make_container_cache(options.cache)
    if options.gpu:
        # A boot empties /run, and may be the first with a new driver.
        RefreshCdi().run()
    if options.link:
        settings = link_settings(options.link, devices())
        lines = (f"{name}={value}\n" for name, value in settings.items())
        write_file(LINK_SETTINGS / f"{options.unit}.env", "".join(lines))


def clear(unit: str) -> None:
    """`--rm` is not enough: a container outlives a client that is killed, and a power cut."""
    deadline, log = time.monotonic() + _REMOVAL_SECONDS, ""
    listing = DOCKER, "ps", "--all", "--quiet", f"--filter=label={CONTAINER_LABEL}={unit}"
    while found := run(*listing).stdout.split():
        if time.monotonic() > deadline:
            raise Failure(f"Docker could not remove its container: {log}")
        # This fails while Docker is already removing it.
        log = run(DOCKER, "rm", "--force", "--volumes", *found, check=False).stdout
        time.sleep(0.1)


def link_settings(
    addresses: list[str], found: list[Device], interfaces: Path = Path("/sys/class/net")
) -> dict[str, str]:
    """NCCL's and Gloo's, from where the cable is now."""
    holders = {str(a.value.ip): device.name for device in found for a in device.addresses}
    names = [holders[address] for address in addresses if address in holders]
    if not names:
        raise Failure(f"no interface has {addresses[0]}")
    settings = dict.fromkeys(("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"), names[0])
    # With `=`, NCCL takes whole names and not prefixes. The GID index moves, so it stays unset.
    settings["NCCL_SOCKET_IFNAME"] = f"={names[0]}"
    if cards := [c.name for n in names for c in (interfaces / n).glob("device/infiniband/*")]:
        settings["NCCL_IB_HCA"] = f"={','.join(cards)}"
    return settings | {"NCCL_IGNORE_CPU_AFFINITY": "1"}
