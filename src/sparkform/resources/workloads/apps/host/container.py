"""Runs before an app's container, becomes its `docker run`, and tidies up after it."""

import argparse
import os
import time
from pathlib import Path

from sparkform.agent.docker import inspect_image
from sparkform.agent.paths import ALL_GPUS, APP_NOTES, IMAGES
from sparkform.agent.protocol import Data, Query, attempt, encode
from sparkform.agent.records import read_note
from sparkform.agent.system import Failure, format_size, write_note
from sparkform.resources.content.docker.host import RefreshCdi
from sparkform.resources.units.host import traffic
from sparkform.resources.units.host.seen import Seen
from sparkform.resources.units.host.starts import read_start
from sparkform.resources.units.host.supervision import beyond_its_limit, judge_health
from sparkform.resources.units.records import Version, record_of
from sparkform.resources.workloads.apps.host.volumes import make_volumes
from sparkform.resources.workloads.host import network
from sparkform.resources.workloads.host.launch import as_run, hand_over, passed_limit, take_away

_NEWS_SECONDS = 86400


class Overrun(Data):
    """The last time that the kernel ended an app for passing its limit."""

    limit: int = 0
    time: float = 0


class ReadOverrun(Query[Overrun]):
    unit: str

    def run(self) -> Overrun:
        found = read_note(Overrun, APP_NOTES / f"{self.unit}.json")
        return found if time.time() - found.time < _NEWS_SECONDS else Overrun()


def main(arguments: list[str]) -> None:
    if arguments[0] == "run":
        argv = as_run(arguments[2:], arguments[1])
        unit = argv[argv.index("--label") + 1].partition("=")[2]
        argv = kept_apart(argv) if read_start(unit).is_apart else argv
        os.execv(argv[0], argv)
    parser = argparse.ArgumentParser("app")
    parser.add_argument("action", choices=("prepare", "finish"))
    parser.add_argument("unit")
    parser.add_argument("image", nargs="?")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--user", help="if not the image's")
    options = parser.parse_args(arguments)
    if options.action == "finish":
        return _finish(options.unit)
    if options.gpu:
        RefreshCdi().run()
    return _prepare(options.unit, options.image, options.user)


def judge(version: Version, pids: set[int], seen: Seen) -> str | None:
    if ALL_GPUS[0] in version.text and (fault := beyond_its_limit(version, pids)):
        # So that `status` tells of it, as when the kernel has ended an app.
        write_note(APP_NOTES / f"{version.unit}.json", encode(Overrun(version.claim, time.time())))
        return fault
    return judge_health(version, pids, seen)


def kept_apart(argv: list[str]) -> list[str]:
    """Take from a `docker run` the port and the name at which users and other apps know it."""
    words = list(argv)
    options = words[: next(n for n, word in enumerate(words) if word.startswith(f"{IMAGES}/"))]
    if "--publish" in options:
        at = options.index("--publish") + 1
        words[at] = f"127.0.0.1::{words[at].rpartition(':')[2]}"
    at = options.index("--network-alias")
    return words[:at] + words[at + 2 :]


def _prepare(unit: str, image: str, user: str | None) -> None:
    if not inspect_image(image):
        raise Failure(f"No such image: {image}")
    record = record_of(unit)
    if not (version := record.version_with(read_start(unit).revision) or record.latest):
        raise Failure("its record is lost; `sparkform apply` writes it again")
    network.set_up()
    # So that it listens on the apps' network by the time that this one asks.
    attempt(traffic.router().follow_interfaces)
    # At any other start, a volume that is missing is one to wait for.
    if read_start(unit).is_apart:
        make_volumes(version, image, user)
    files = (pair for pair in version.secrets.items() if pair[0].startswith("file-"))
    hand_over({slot: Path(path).read_bytes() for slot, path in files}, unit, image, user)


def _finish(unit: str) -> None:
    if limit := passed_limit(unit):
        write_note(APP_NOTES / f"{unit}.json", encode(Overrun(limit, time.time())))
        print(f"sparkform: it took more than its `memory` of {format_size(limit)}")
    take_away(unit)
