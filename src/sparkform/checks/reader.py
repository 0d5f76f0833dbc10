"""Read hosts for the checks. pytest runs one check at a time, so the slow reads start early."""

import json
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

from testinfra.host import Host

from sparkform.agent.paths import API_KEY
from sparkform.agent.protocol import Outcome, Query, R, encode
from sparkform.agent.serve import Inspect
from sparkform.fleet.node import Member, Node
from sparkform.fleet.run_checks import handed_passwords
from sparkform.resources.content.builds.facts import ReadBuilds
from sparkform.resources.content.images.plan import query as images_query
from sparkform.resources.content.models.facts import ReadStore
from sparkform.resources.guards.facts import ReadGuards
from sparkform.resources.machine.platform.facts import ReadProfile
from sparkform.resources.units.plan import query as units_query
from sparkform.resources.workloads.kind import WorkloadFacts
from sparkform.resources.workloads.services.desired import smoke_test_of
from sparkform.resources.workloads.services.host.smoke import RunSmokeTest
from sparkform.ssh.backend import testinfra_host
from sparkform.ssh.route import Unreachable
from sparkform.ssh.shell import Shell

GUARDS = ReadGuards([])
_HOSTS_AT_ONCE = 32


def store_query(node: Node) -> ReadStore:
    return ReadStore(node.spec.storage, [], [])


def smoke_query(server: Member, serving: WorkloadFacts) -> RunSmokeTest:
    """It has the key, or else names the host's file of it, which only root may read."""
    secret, record = server.service.key, serving.records.get(server.unit)
    key, key_file = secret.reveal_token() if secret else None, None
    if secret and not key and record and record.current:
        key_file = record.current.secrets[API_KEY]
    return RunSmokeTest(smoke_test_of(server), server.port, key, key_file)


class _Login:
    def __init__(self, node: Node, shell: Shell) -> None:
        self.node, self.shell, self.host = node, shell, testinfra_host(shell)
        # Each serves once, so a check that asks again sees the host afresh.
        self._early: dict[str, Outcome] = {}
        self.found: WorkloadFacts | None = None

    def read(self, query: Query[R], *, as_root: bool = False) -> R:
        __tracebackhide__ = True
        if not as_root and (outcome := self._early.pop(_key(query), None)):
            return self.shell.result(query, outcome)
        return self.shell.read(query, as_root=as_root)

    def read_ahead(self, *queries: Query[Any]) -> None:
        __tracebackhide__ = True
        if new := {key: query for query in queries if (key := _key(query)) not in self._early}:
            self._early |= zip(new, self.shell.read(Inspect(list(new.values()))), strict=True)

    def serving(self) -> WorkloadFacts:
        self.found = self.found or self._read_serving()
        return self.found

    def _read_serving(self) -> WorkloadFacts:
        units, images = units_query(self.node, is_root=False), images_query(self.node)
        profile, builds = ReadProfile(self.node.spec.uses_gpu), ReadBuilds()
        self.read_ahead(units, profile, builds, *([images] if images.local_names else []))
        return WorkloadFacts(
            **vars(self.read(units)),
            profile=self.read(profile),
            builds=self.read(builds).builds,
            fingerprints=self.read(images).fingerprints if images.local_names else {},
        )

    def look_ahead(self) -> None:
        found = self.serving()
        running = (m for m in self.node.heads if not (m.is_on_demand or found.is_paused(m.name)))
        questions = (smoke_query(m, found) for m in running if m.unit not in found.hung)
        # Only a check may ask for sudo's password.
        self.read_ahead(store_query(self.node), GUARDS, *(q for q in questions if not q.key_file))


class Reader:
    """Puts queries to a host's agent, with no root. Each login serves the whole session."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._passwords = stack, handed_passwords()
        self._threads = stack.enter_context(ThreadPoolExecutor(_HOSTS_AT_ONCE))
        self._logins: dict[str, Future[_Login | str]] = {}

    def __call__(self, node: Node, query: Query[R], *, as_root: bool = False) -> R:
        # Keeps a key out of the arguments that a long traceback prints.
        __tracebackhide__ = True
        return self._login(node).read(query, as_root=as_root)

    def host(self, node: Node) -> Host:
        return self._login(node).host

    def serving(self, node: Node) -> WorkloadFacts:
        return self._login(node).serving()

    def forget_serving(self, node: Node) -> None:
        self._login(node).found = None

    def start(self, node: Node, *, looks_ahead: bool) -> None:
        if node.name not in self._logins:
            self._logins[node.name] = self._threads.submit(self._log_in, node, looks_ahead)

    def _login(self, node: Node) -> _Login:
        self.start(node, looks_ahead=False)
        if isinstance(found := self._logins[node.name].result(), str):
            raise Unreachable(found)
        return found

    def _log_in(self, node: Node, looks_ahead: bool) -> _Login | str:
        try:
            shell = self._stack.enter_context(Shell(node.name, node.spec))
        except Unreachable as error:
            return str(error)
        shell.offered, login = self._passwords.get(node.name), _Login(node, shell)
        if looks_ahead:
            # The check that needs an answer asks again, and reports the fault.
            with suppress(Exception):
                login.look_ahead()
        return login


def _key(query: Query[Any]) -> str:
    return json.dumps(encode(query))
