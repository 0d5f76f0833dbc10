"""Work out the keys that each host should take, those to retire, and who still takes them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache

from sparkform.fleet.plan import Plan, Step
from sparkform.resources.gateway.keys.desired import declared_keys, misspellings
from sparkform.resources.gateway.keys.facts import KeyFacts
from sparkform.resources.gateway.keys.host import RecordKeys
from sparkform.resources.gateway.keys.known import known_hosts
from sparkform.resources.gateway.keys.records import OF_SERVICE, HostKeys, KeyRecord
from sparkform.resources.workloads.states import APPLY
from sparkform.spec import Fleet, Gateway, Secret
from sparkform.spec.key import Key, digest_of
from sparkform.spec.problems import Invalid, some_of

_NEW_KEY = "make a new one with `sparkform key NAME`"


class FleetKeys:
    """`found` has the hosts that a run could read. Of the rest, it knows what those remember."""

    def __init__(
        self, fleet: Fleet, found: Mapping[str, KeyFacts], origin: str, forgotten: Collection[str]
    ) -> None:
        self.fleet, self.found, self.forgotten = fleet, found, forgotten
        self.known, self.left = known_hosts(fleet, found, origin, forgotten)
        self.declared = {name: declared_keys(host) for name, host in fleet.hosts.items()}
        self.retired = {digest for facts in found.values() for digest in facts.record.retired}
        # By a key's name and its source, the values that hosts have.
        self.values: dict[tuple[str, str], set[str]] = defaultdict(set)
        for host, one in self.known.items():
            for name, digest in one.keys:
                key = self.declared[host].get(name)
                if digest not in self.retired and (key or name in one.sources):
                    source = one.sources.get(name, str(key and key.secret))
                    self.values[name, source].add(digest)
        self.wanted: dict[str, dict[str, str]] = {host: {} for host in fleet.hosts}
        self.errors: dict[str, list[Invalid]] = defaultdict(list)
        # Most hosts have the same keys.
        choose = cache(self._value_of)
        for host, keys in self.declared.items():
            for name, key in keys.items():
                if isinstance(value := choose(name, key.secret), Invalid):
                    self.errors[host].append(Invalid(value.cause, value.fix, at=key.at))
                elif value:
                    self.wanted[host][name] = value
        for one in self.known.values():
            # Keys that another inventory gave a host are that inventory's to retire.
            if one.origin != origin:
                one.origin, one.keys = origin, set()
        self.in_use = {digest for host in fleet.hosts for digest in self._staying(host)}
        self.retired |= set(self._retiring())

    def plan(self, host: str) -> Plan:
        """Refuse a host whose keys are in doubt, and bring its record up to date."""
        errors = [*self.errors[host], *self._half_revoked(host), *self._out_of_date(host)]
        made = Plan(problems=[self.fleet.problem(error, "hosts", host) for error in errors])
        record, found = self.record(), self.found[host]
        if record != found.record or not found.is_whole:
            gone = {one.host for one in found.record.hosts if one not in record.hosts}
            lines = [f"forget the gateway of {name}" for name in self.forgotten if name in gone]
            made.steps.append(Step(RecordKeys(record), lines))
        return made

    def unset(self, host: str) -> list[str]:
        """Give the secrets of the gateway's keys that stay as the gateways have them."""
        secrets = (self.declared[host][n].secret for n in self.wanted[host] if OF_SERVICE not in n)
        return [str(secret) for secret in secrets if not digest_of(secret)]

    def departures(self, host: str) -> Iterator[str]:
        if host != min(self.found):
            return
        for one in self.left:
            if not self._revoked(one, None):
                cause = (
                    f"{one.host} has left the inventory, so no run can revoke its gateway's keys"
                )
                yield str(Invalid(cause, _bring_back(one)))

    def gateway_of(self, host: str, gateway: Gateway) -> Gateway:
        """Give it with the hash of each key that is known, if only from another gateway."""
        hashes = {name: Key.model_construct(sha256=h) for name, h in self.wanted[host].items()}
        keys = {name: hashes.get(name, key) for name, key in gateway.named_keys.items()}
        return gateway.model_copy(update={"keys": keys}) if keys else gateway

    def record(self) -> KeyRecord:
        """It has the keys that hosts are about to get, since the run may end at any moment."""
        hosts = []
        for host, one in sorted(self.known.items()):
            coming = self.wanted[host] if host in self.found else {}
            keys = one.keys | set(coming.items())
            sources = one.sources | {name: str(self.declared[host][name].secret) for name in coming}
            sources = {name: sources[name] for name, _ in keys if name in sources}
            if keys:
                hosts.append(replace(one, keys=keys, sources=sources))
        return KeyRecord(hosts + self.left, self.retired)

    def still_taken(self) -> Iterator[tuple[str | None, Invalid]]:
        """Name each host that takes a revoked or replaced key, with None for one not read."""
        for host, one in self.known.items():
            if (names := self._revoked(one, host)) and host in self.found:
                yield host, Invalid(f"{host} still takes {names}", APPLY)
            elif names:
                cause = f"{host} still takes {names}, as far as the hosts in this run know"
                fix = f"once {host} can be reached, run `sparkform apply` with no --limit"
                yield None, Invalid(cause, fix)
        for one in self.left:
            if names := self._revoked(one, None):
                cause = (
                    f"{one.host} at {one.address} has left the inventory, and still takes {names}"
                )
                yield None, Invalid(cause, _bring_back(one))

    def _value_of(self, name: str, secret: Secret) -> str | Invalid | None:
        """Give its hash, or why there is none. None leaves it to the host's own check."""
        if digest := digest_of(secret):
            if digest not in self.retired:
                return digest
            fix = f"get its present value from whoever changed it, or {_NEW_KEY}"
            return Invalid(f"key {name}, by {secret}, is one that was revoked or replaced", fix)
        if secret.is_blank:
            fix = "give it the key; or, to keep the one that the hosts have, remove it altogether"
            return Invalid(f"{secret} is empty", fix)
        held = {digest for one in self.known.values() for _, digest in one.keys}
        if other := next(misspellings(secret, self.fleet, held | self.retired), None):
            return Invalid(f"{secret} is not set, but ${other} is", f"rename ${other}, or unset it")
        if len(values := self.values[name, str(secret)]) > 1:
            cause = f"{secret} is not set, and the hosts take different keys as {name}"
            return Invalid(cause, f"set it to the right one, or {_NEW_KEY}")
        if not values and any(name == n for one in self.known.values() for n, _ in one.keys):
            cause = f"{secret} is not set, and no host has a valid key {name} that came from it"
            return Invalid(cause, "check its spelling, and set it")
        if not values and OF_SERVICE not in name:
            return Invalid(f"{secret} is not set, and no gateway has key {name}", "set it")
        return min(values, default=None)

    def _staying(self, host: str) -> set[str]:
        """A key whose new value is not known keeps its old one."""
        unknown = self.declared[host].keys() - self.wanted[host].keys()
        kept = {digest for name, digest in self.known[host].keys if name in unknown}
        return kept - self.retired | set(self.wanted[host].values())

    def _retiring(self) -> Iterator[str]:
        """A service or the last gateway that is merely removed may come back with its keys."""
        has_keys = any(gateway.named_keys for gateway in self.fleet.gateways.values())
        for one in (*self.known.values(), *self.left):
            for name, digest in one.keys:
                is_replaced = name in self.wanted.get(one.host, ())
                if digest not in self.in_use and (is_replaced if OF_SERVICE in name else has_keys):
                    yield digest

    def _revoked(self, one: HostKeys, host: str | None) -> str:
        gateway = self.fleet.gateways.get(host or "")
        allowed = self._staying(host) if host and gateway else self.in_use
        is_open = gateway and not gateway.named_keys
        names = {
            name
            for name, digest in one.keys
            if (digest in self.retired if OF_SERVICE in name else digest not in allowed)
            if OF_SERVICE in name or not is_open
        }
        return (
            f"the old key{'s' if len(names) > 1 else ''} {some_of(sorted(names))}" if names else ""
        )

    def _half_revoked(self, host: str) -> Iterator[Invalid]:
        """Find the keys that lose their name and would go on working."""
        keys, wanted = self.known[host].keys, self.wanted[host]
        twins = {d: n for n, d in keys if wanted.get(n) == d and OF_SERVICE not in n}
        for name, digest in sorted(keys):
            if OF_SERVICE not in name and digest in twins and wanted.get(name) != digest:
                cause = f"key {name} would go on working, since {twins[digest]} has the same value"
                at = "gateway", "keys", twins[digest]
                yield Invalid(cause, f"replace that one too: {_NEW_KEY}", at=at)

    def _out_of_date(self, host: str) -> Iterator[Invalid]:
        """Another host's hash will do for a gateway, but an engine needs the key itself."""
        stale = {name for name, digest in self.known[host].keys if digest in self.retired}
        for name in sorted(stale & self.wanted[host].keys()):
            if OF_SERVICE in name and not digest_of((key := self.declared[host][name]).secret):
                cause = f"{key.secret} is not set, and {host} missed its last change"
                yield Invalid(cause, "set it, and rerun", at=key.at)


def _bring_back(one: HostKeys) -> str:
    return (
        f"put its entry back and run `sparkform destroy --limit {one.host}`; once it is destroyed "
        f"or gone for good, delete the entry and run `sparkform apply --forget {one.host}`"
    )
