"""Send requests to the agent on one host."""

import json
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import gevent
from click import unstyle
from gevent.lock import RLock
from pyinfra import logger
from pyinfra.api import Host

from sparkform.agent import bundle
from sparkform.agent.deploy_lock import LEASE_SECONDS, Holder, HoldHost, ReleaseLock
from sparkform.agent.protocol import Malformed, Outcome, Query, R, Request, encode, result_of
from sparkform.agent.serve import Inspect, InstallAgent
from sparkform.engines import likely_cause, telling_line
from sparkform.fleet.checkout import operator
from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.run import Refusal, current_run, node_of
from sparkform.runtime.width import fitted
from sparkform.spec.host import LOCAL

if TYPE_CHECKING:
    from sparkform.runtime.jobs import Task


class Lost(Refusal):
    """The host did not answer. What it was doing may go on."""


class Crashed(Refusal):
    """The host answered, and its agent failed for no reason that the owner gave it."""


def say_of(host: Host, text: str, level: Callable[[str], None]) -> None:
    # pyinfra indents each line by four.
    for line in fitted(text, sys.stderr, 4 + len(unstyle(host.print_prefix))).splitlines():
        level(f"{host.print_prefix}{line}")


class Remote:
    def __init__(self, host: Host) -> None:
        node = node_of(host)
        assert node
        self.host, self.name, self.run = host, node.name, current_run()
        self.is_local = node.spec.address == LOCAL
        # Whether the deploy has an operation of sparkform's for it, and whether a plan shows those.
        self.has_operations, self.is_planned = False, True
        # Work that has been started and not yet waited for.
        self.background: list[Task] = []
        # Later operations will ask these, so the first read takes them along.
        self.expected: list[Query[Any]] = []
        self._answers: dict[str, Outcome] = {}
        # They hold for one phase of the run and, after its first change, for one operation.
        self._answered_in: tuple[bool, str | None] | None = None
        # Two greenlets that ask the same at once get one answer.
        self._reading = RLock()
        # As a role was given it.
        self.sudo_password: str | None = None
        self._warnings: set[str] = set()
        self._heartbeat: gevent.Greenlet | None = None

    def say(self, text: str, level: Callable[[str], None] = logger.info) -> None:
        say_of(self.host, text, level)

    def note(self, text: str) -> None:
        """Say what the changes follow from."""
        self.run.report(self.name).notes.append(text)
        self.say(text)

    def warn(self, text: str, is_of_the_fleet: bool = False) -> None:
        if text not in (warnings := self.run.report(self.name).warnings):
            warnings.append(text)
        # Planning and executing would each say it.
        if text not in (shown := self.run.warnings if is_of_the_fleet else self._warnings):
            shown.add(text)
            self.say(f"warning: {text}", logger.warning)

    def read(self, query: Query[R], *, sudo: bool = True) -> R:
        with self._reading:
            self.read_ahead(query, sudo=sudo)
            return self.result(query.run, self._answers[_key(query)], "could not be read: ")

    def read_ahead(self, *queries: Query[Any], sudo: bool = True) -> None:
        """Ask them in one command. After the run's first change, answers last one operation."""
        state, is_unchanged = self.run.state, self.run.has_changed_nothing()
        # The owner may think for a long time between a plan and its execution.
        phase = state.is_executing and state.should_check_for_changes()
        step = None if is_unchanged else internals.present_operation(internals.current_host())
        with self._reading:
            if (phase, step) != self._answered_in:
                self._answers, self._answered_in = {}, (phase, step)
                queries += tuple(self.expected) if is_unchanged else ()
            if new := {key: q for q in queries if (key := _key(q)) not in self._answers}:
                # Once the run holds the host, its agent is there and need not be sent along.
                asked, is_held = Inspect(list(new.values())), self._heartbeat is not None
                outcomes = self._exchange(asked, is_installed=is_held, sudo=sudo)
                self._answers |= zip(new, outcomes, strict=True)

    def call(self, request: Request[R]) -> R:
        self.hold()
        self._answers = {}
        return self._exchange(request, self._holder(), is_installed=True)

    def result(self, work: Callable[..., R], outcome: Outcome, heading: str = "") -> R:
        """Give what `work` returned on the host, or raise what it failed with."""
        if outcome.error is not None:
            raise (Crashed if outcome.crashed else Refusal)(heading + explained(outcome))
        try:
            return result_of(work, outcome)
        except Malformed as error:
            raise Crashed(f"{heading}its agent's reply makes no sense: {error}") from None

    def hold(self) -> None:
        """Take the host's deploy lock for this run, and bring its agent up to date."""
        if self._heartbeat is None:
            self._answers = {}
            self._exchange(InstallAgent(bundle.agent_zip().decode("latin-1")), self._holder())
            self._heartbeat = gevent.spawn(self._keep_holding)

    def release(self) -> None:
        if self._heartbeat is not None:
            self._heartbeat.kill()
            with suppress(Refusal), gevent.Timeout(5, False):
                self.call(ReleaseLock())
            self._heartbeat = None

    def hang_up(self) -> None:
        """Forget a connection that may be dead, without a word to the host."""
        if self._heartbeat is not None:
            self._heartbeat.kill()
        self._heartbeat, self._answers = None, {}
        if not self.is_local:
            self.host.connector.disconnect()

    def reconnect(self) -> None:
        try:
            self.host.connector.connect()
        except internals.ConnectError as error:
            raise Lost(str(error)) from None

    def _keep_holding(self) -> None:
        while True:
            gevent.sleep(LEASE_SECONDS / 4)
            try:
                self._exchange(HoldHost(), self._holder(), is_installed=True)
            except Refusal as refusal:
                self.warn(f"its deploy lock was not renewed, and is tried again: {refusal}")

    def _holder(self) -> Holder:
        pid = os.getpid() if self.is_local else None
        return Holder(self.run.id, operator(), pid, self.run.requester)

    def _exchange(
        self,
        request: Request[R],
        holder: Holder | None = None,
        *,
        is_installed: bool = False,
        sudo: bool = True,
    ) -> R:
        argv, stdin = bundle.invocation(request, holder, is_installed=is_installed)
        # So an agent that is killed leaves a word.
        command = f'{shlex.join(argv)} || echo "exit status $?"'
        rerun = "a rerun joins any work that goes on"
        try:
            _, output = internals.run_command(
                self.host,
                command,
                stdin,
                sudo=sudo,
                seconds=request.limit_seconds,
                password=self.sudo_password,
                is_private=request.is_private,
            )
        except TimeoutError:
            cause = f"it had not answered after {request.limit_seconds} s"
            raise Lost(f"{cause}, as when a disk or a driver hangs; {rerun}") from None
        except PermissionError as error:
            raise Refusal(str(error)) from None
        except OSError as error:
            raise Lost(f"{error}; {rerun}") from None
        return self.result(request.run, bundle.read_reply(f"\n{output}"))


def explained(failure: Outcome) -> str:
    """Word a failure on the host: the line that matters, the likely cause, and then its log."""
    cause = not failure.crashed and likely_cause(f"{failure.error}\n{failure.log}")
    said = not failure.crashed and telling_line(failure.log)
    lines = [f"{failure.error}: {said}" if said else str(failure.error)]
    lines += [f"  likely cause: {cause}"] if cause else []
    return "\n".join([*lines, *(f"  | {line}" for line in failure.log.splitlines())])


def here() -> Remote:
    return remote_of(internals.current_host())


@cache
def remote_of(host: Host) -> Remote:
    return Remote(host)


def _key(query: Query[Any]) -> str:
    return json.dumps(encode(query))
