"""An engine that runs in a container, and takes a declared share of the memory."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

from sparkform.agent.memory_usage import START_UP_ALLOWANCE
from sparkform.agent.system import format_size
from sparkform.agent.unit_text import Parts
from sparkform.engines.base import Engine
from sparkform.engines.claim import Claim, declared_bytes
from sparkform.engines.containers.failures import FAILURES
from sparkform.engines.containers.launch import Command, Launch
from sparkform.engines.containers.unit import container_parts, launch_of, slice_of
from sparkform.engines.containers.weights import part_of, remote_code_notes, weight_bytes
from sparkform.engines.placement import Placement
from sparkform.lock.pins import Lock, Part
from sparkform.spec import Host, Service
from sparkform.spec.problems import Invalid

_SHARE_FLAGS = "--gpu-memory-utilization", "--device-memory-utilization", "--kv-cache-memory"


class ContainerEngine(Engine):
    failures = FAILURES
    # At a share of 0.7, vLLM has been measured 29 and 32 GiB above it while loading:
    # https://github.com/vllm-project/vllm/issues/46307 and /56824
    start_up_allowance = START_UP_ALLOWANCE
    worker_kind, workers_hold_model = "rank", True

    @abstractmethod
    def command(self, service: Service, given: Launch) -> Command:
        """Give what runs in its container."""

    def check(self, service: Service) -> Iterator[Invalid]:
        for index, word in enumerate(service.args):
            if word.replace("_", "-").startswith(_SHARE_FLAGS):
                cause = f"`{word}` would bypass the budget"
                yield Invalid(cause, "remove it, and set `memory`", at=("args", index))

    def check_models(
        self, service: Service, host: Host, lock: Lock, total: int
    ) -> Iterator[Invalid]:
        share, weights = declared_bytes(service.memory, total), weight_bytes(service, lock)
        if share > host.memory.max_fraction * total:
            limit = host.memory.max_fraction
            cause = (
                f"a share of {share / total:.2f} is above {limit}, and large shares freeze hosts"
            )
            fix = "lower it, or accept the risk by raising `memory.max_fraction` on this host"
            yield Invalid(cause, fix, at=("memory",))
        if share < weights:
            cause = f"a share of {format_size(share)} cannot hold {format_size(weights)} of weights"
            yield Invalid(cause, "raise it, or add `workers`", at=("memory",))

    def claims(
        self, service: Service, host: Host, lock: Lock, total: int, layers: Sequence[int] = ()
    ) -> list[Claim]:
        claim = Claim(weights=weight_bytes(service, lock)).at_least(
            declared_bytes(service.memory, total)
        )
        return [claim] * (len(service.workers) + 1)

    def notes(self, service: Service, lock: Lock) -> list[str]:
        pin = lock.images.get(str(service.image))
        found = remote_code_notes(service, lock)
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
            yield Invalid(cause, "join them through one switch", at=("workers",))

    def part(self, service: Service, key: str) -> Part:
        return part_of(service, key)

    def unit_parts(self, placed: Placement) -> Parts:
        return container_parts(placed, self.command(placed.service, launch_of(placed)))

    def longest_request(self, service: Service, host: Host, lock: Lock) -> int | None:
        return service.context

    def cgroup(self, unit: str, port: int) -> str:
        return slice_of(port)
