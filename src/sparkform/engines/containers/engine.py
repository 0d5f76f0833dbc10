"""An engine that runs in a container, and takes a declared share of the memory."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sparkform.agent.memory_usage import START_UP_ALLOWANCE
from sparkform.agent.system import format_size
from sparkform.agent.unit_text import Parts
from sparkform.engines.base import Engine
from sparkform.engines.claim import Claim, declared_bytes
from sparkform.engines.containers.failures import FAILURES
from sparkform.engines.containers.launch import Launch, ServerCommand
from sparkform.engines.containers.unit import (
    container_parts,
    is_fenced,
    launch_of,
    preparation_of,
    slice_of,
)
from sparkform.engines.containers.weights import part_of, remote_code_notes, weight_bytes
from sparkform.engines.placement import Placement, Preparation
from sparkform.lock.pins import Lock, Part
from sparkform.spec import Host, Service
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import GIB

# Why a flag is refused, and fixes that engines share.
KEYED = "cannot be set in `args`"
UNCOUNTED = "takes memory that the budget cannot count"
ONE_POOL = "remove it: a Spark's CPU and GPU share one pool, so offloading gains nothing"
HIDDEN = "write the file's settings in `args`"
# An estimate of activations and graphs, which an engine does not measure if its cache is fixed.
_WORKING_MEMORY = 4 * GIB


class ContainerEngine(Engine):
    failures = FAILURES
    # At a share of 0.7, vLLM has been measured 29 and 32 GiB above it while loading:
    # https://github.com/vllm-project/vllm/issues/46307 and /56824
    start_up_allowance = START_UP_ALLOWANCE
    most_slots = math.inf
    worker_kind, workers_hold_model = "rank", True

    @abstractmethod
    def command(self, service: Service, given: Launch) -> ServerCommand:
        """Give what runs in its container."""

    def beside_share(self, service: Service) -> dict[str, int]:
        """Give the bytes that each flag in `args` takes on top of the share."""
        return {}

    def fixed_cache(self, service: Service) -> int:
        """Give the bytes of a KV cache that `args` size, whatever the share."""
        return 0

    def check_models(
        self, service: Service, host: Host, lock: Lock, total: int
    ) -> Iterator[Invalid]:
        share, weights = declared_bytes(service.memory, total), weight_bytes(service, lock)
        claim, limit = self.claims(service, host, lock, total)[-1], host.memory.max_fraction
        taken = share + claim.total - max(share, weights)
        # The budget refuses that one, and can name the largest share that fits.
        is_left = host.keeps_allowance and taken + START_UP_ALLOWANCE + host.memory.reserve > total
        if taken > limit * total and (taken > share or not is_left):
            size = f"a share of {share / total:.2f}"
            if taken > share:
                size += f" comes to {taken / total:.2f} with what its flags take, which"
            cause = f"{size} is above {limit}, and large shares freeze hosts"
            fix = "lower it, or accept the risk by raising `memory.max_fraction` on this host"
            fix = f"drop those flags, {fix}" if taken > share else fix
            yield Invalid(cause, fix, at=("memory",))
        if share < weights:
            cause = f"a share of {format_size(share)} cannot hold {format_size(weights)} of weights"
            yield Invalid(cause, "raise it, or add `workers`", at=("memory",))

    def claims(
        self, service: Service, host: Host, lock: Lock, total: int, layers: Sequence[int] = ()
    ) -> list[Claim]:
        cache, beside = self.fixed_cache(service), sum(self.beside_share(service).values())
        claim = Claim(weight_bytes(service, lock), cache, compute=_WORKING_MEMORY if cache else 0)
        claim = replace(claim.at_least(declared_bytes(service.memory, total)), overhead=beside)
        return [claim] * (len(service.workers) + 1)

    def notes(self, service: Service, lock: Lock) -> list[str]:
        beside, pin = self.beside_share(service), lock.images.get(str(service.image))
        found = [f"`{flag}` adds {format_size(size)} to its share" for flag, size in beside.items()]
        found += remote_code_notes(service, lock)
        if pin and "arm64" not in pin.builds:
            found.append(f"warning: {service.image} has no arm64 build, so a Spark will be refused")
        return found

    def check_in_fleet(self, service: Service, links: int) -> Iterator[Invalid]:
        if service.memory is None:
            cause = f"{service.engine} takes a share of the host's memory, and none is declared"
            yield Invalid(cause, "add `memory:` with a fraction such as 0.4, or a size")
        if service.image is None:
            cause = f"{service.engine} runs in a container, and no image is named"
            yield Invalid(
                cause, "add `image:` with one from a registry, or a tag built on the host"
            )
        if links > 1:
            cause = "ranks all talk to each other, and these hosts are on separate links"
            fix = "join them through one switch; a ring or mesh of cables serves llama.cpp only"
            yield Invalid(cause, fix, at=("workers",))

    def part(self, service: Service, key: str) -> Part:
        return part_of(service, key)

    def unit_parts(self, placed: Placement) -> Parts:
        return container_parts(placed, self.command(placed.service, launch_of(placed)))

    def preparation(self, placed: Placement) -> Preparation | None:
        return preparation_of(placed, self.command(placed.service, launch_of(placed)))

    def fixes(self, placed: Placement) -> list[str]:
        command = self.command(placed.service, launch_of(placed))
        found = ["its key guards every route"] if command.loads_key_guard else []
        if self.preparation(placed):
            found.append("it starts with no network")
            found += ["its image outlasts an update of the driver"] if placed.gpu else []
        return found + (["its ranks admit only their group"] if is_fenced(placed, command) else [])

    def longest_request(self, service: Service, host: Host, lock: Lock) -> int | None:
        return service.context

    def needs_second_port(self, service: Service) -> bool:
        """Where ranks meet."""
        return bool(service.workers)

    def hosts_reading_at_once(self, service: Service) -> int:
        """A pipeline's hosts read their layers in turn."""
        return 1 if service.parallel == "pipeline" else len(service.workers) + 1

    def cgroup(self, unit: str, port: int) -> str:
        return slice_of(port)
