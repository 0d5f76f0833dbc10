"""llama.cpp's answers to what sparkform asks of an engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from sparkform.agent.system import format_size
from sparkform.agent.unit_text import Parts
from sparkform.engines.base import Alternative, Engine, Growth
from sparkform.engines.claim import Claim, declared_bytes
from sparkform.engines.llama_cpp import alternatives, drafters, flags, memory
from sparkform.engines.llama_cpp.bench import PUBLISHED, LlamaBench
from sparkform.engines.llama_cpp.capacity import capacity_of
from sparkform.engines.llama_cpp.drafting import kind_of
from sparkform.engines.llama_cpp.failures import FAILURES
from sparkform.engines.llama_cpp.growth import growth_of
from sparkform.engines.llama_cpp.sizing import (
    computed_claims,
    dense_bytes,
    is_only_a_bound,
    least_claims,
    shapes,
    sizes_of,
)
from sparkform.engines.llama_cpp.smaller import smaller_settings
from sparkform.engines.llama_cpp.unit import unit_parts
from sparkform.engines.placement import Placement
from sparkform.lock.drafters import Offered
from sparkform.lock.formats import CONVERT, has_other_suffix, not_gguf
from sparkform.lock.pins import Lock, Part
from sparkform.spec import Host, LlamaCpp, Service
from sparkform.spec.problems import Invalid

_SIZED_BY = "task", "context", "cache", "memory", "ubatch", "kv_cache_type"


class LlamaCppEngine(Engine):
    keys = frozenset({"context", "draft", "kv_cache_type", "llama_cpp", "mmproj", "slots"})
    keys |= {"cache", "split", "ubatch", "workers"}
    failures, published = FAILURES, PUBLISHED
    progress_metrics, busy_metric = ("llamacpp:n_decode_total",), "llamacpp:requests_processing"
    load_metrics: ClassVar = {
        "waiting": ("llamacpp:requests_deferred",),
        "prompt": ("llamacpp:prompt_tokens_cached_total", "llamacpp:prompt_tokens_total"),
        "cached": ("llamacpp:prompt_tokens_cached_total",),
        "generated": ("llamacpp:tokens_predicted_total",),
    }
    drafted_metrics = ("llamacpp:spec_decode_num_draft_tokens_total",)
    accepted_metric = "llamacpp:spec_decode_num_accepted_tokens_total"
    can_be_tuned = takes_spare_memory = True
    worker_kind, workers_hold_model = "rpc", False

    def check(self, service: Service) -> Iterator[Invalid]:
        yield from flags.objections(service)
        for key, model in service.models.items():
            if model.path and has_other_suffix(model.path):
                yield Invalid(f"{model.path} is not a GGUF file, by its name", CONVERT, at=(key,))
            elif model.path and service.memory is None:
                cause = "a model on the host cannot be measured from here"
                yield Invalid(
                    cause, "add `memory:` with the most that the service takes", at=(key,)
                )
        if service.model.path and service.workers:
            cause = "a model on the host cannot be measured, so it cannot be split"
            yield Invalid(cause, "name a repository, or a {file: PATH}", at=("model",))

    def check_models(
        self, service: Service, host: Host, lock: Lock, total: int
    ) -> Iterator[Invalid]:
        for key, model in service.models.items():
            pin = lock.model(model, self.part(service, key))
            if pin and (error := not_gguf(pin, at=(key,))):
                yield error
                return
            if pin and not pin.shape and (service.memory is None or service.workers):
                fix = "check the file; to serve it anyway on one host, declare `memory`"
                yield Invalid(
                    f"{pin.files[0].name} cannot be measured: {pin.unreadable}", fix, at=(key,)
                )
                return
            if pin and pin.shape and pin.shape.is_projector != (key == "mmproj"):
                what = "a projector, not a model" if pin.shape.is_projector else "not a projector"
                yield Invalid(f"{pin.files[0].name} is {what}", "name another file", at=(key,))
                return
        yield from drafters.objections(service, lock)
        yield from drafters.unknown_types(service, host)
        shape = shapes(service, lock).get("model")
        if shape and service.workers and shape.blocks < len(service.workers):
            yield Invalid("there are more hosts than layers", "name fewer", at=("workers",))
        elif service.memory is not None and not service.workers:
            declared = declared_bytes(service.memory, total)
            needed = least_claims(service.with_sizes(None), host, lock, ())[-1].total
            if declared < needed:
                takes, fix = "can take", "raise it or lower `context`"
                if is_only_a_bound(service, lock):
                    takes, fix = "takes more than", "raise it"
                cause = f"is {format_size(declared)}, but the service {takes} {format_size(needed)}"
                fix += "; it is a claim, and cannot be enforced as a limit"
                yield Invalid(cause, fix, at=("memory",))

    def claims(
        self, service: Service, host: Host, lock: Lock, total: int, layers: Sequence[int] = ()
    ) -> list[Claim]:
        declared = declared_bytes(service.memory, total)
        claims = computed_claims(service, host, lock, layers)
        if declared:
            # An owner who has measured it knows better than an upper bound does.
            pairs = zip(least_claims(service, host, lock, layers), claims, strict=True)
            claims = [low if low.total <= declared < high.total else high for low, high in pairs]
        return [claim.at_least(declared) for claim in claims]

    def notes(self, service: Service, lock: Lock) -> list[str]:
        known = shapes(service, lock)
        found = [note for shape in known.values() for note in memory.caveats(shape)]
        if known.keys() != service.models.keys():
            found.append(
                "sparkform cannot read the size of one of its models, so it trusts `memory`"
            )
        elif flags.has_uncounted(service):
            found.append(
                "sparkform cannot count what one of its flags takes, so it trusts `memory`"
            )
        elif service.memory and is_only_a_bound(service, lock):
            found.append("`memory` stands in place of that bound, and nothing checks that it holds")
        trained = known["model"].trained_context if "model" in known else None
        is_too_long = trained and (service.context or 0) > trained
        if is_too_long and not flags.may_stretch_context(service):
            found.append(f"the model was trained for {trained} tokens, and no request can use more")
        return found

    def part(self, service: Service, key: str) -> Part:
        return drafters.part_of(service, key)

    def unit_parts(self, placed: Placement) -> Parts:
        return unit_parts(placed)

    def with_drafter(self, service: Service, offered: Offered) -> Service:
        return drafters.with_drafter(service, offered)

    def uses_drafter(self, service: Service) -> bool:
        return drafters.uses_drafter(service)

    def ways_to_draft(self, service: Service, lock: Lock, offered: Offered) -> list[Alternative]:
        draft = shapes(service, lock).get("draft")
        return alternatives.ways_to_draft(service, offered, kind_of(draft) if draft else None)

    def further_settings(self, service: Service, prompt_tokens: int) -> list[Alternative]:
        return alternatives.further_settings(service, prompt_tokens)

    def step_seconds(self, placed: Placement) -> int:
        if flags.has_uncounted(placed.service):
            # It may keep layers on the CPU.
            return super().step_seconds(replace(placed, gpu=False))
        if placed.gpu and placed.service.workers:
            # Over RDMA a head spins while it waits for a frozen worker.
            return 50 + sum(found.size for found in placed.stored.values()) // (2 * 10**9)
        return super().step_seconds(placed)

    def longest_request(self, service: Service, host: Host, lock: Lock) -> int:
        return sizes_of(service, shapes(service, lock), host.uses_gpu).context

    def requests_at_once(self, service: Service, host: Host, lock: Lock) -> int:
        return sizes_of(service, shapes(service, lock), host.uses_gpu).slots

    def growth(self, service: Service, host: Host, lock: Lock) -> Growth:
        return growth_of(service, lock, host.uses_gpu)

    def sizing_inputs(self, service: Service, lock: Lock) -> object:
        pins = (lock.model(model, self.part(service, key)) for key, model in service.models.items())
        return [
            [pin and pin.files[0].digest for pin in pins],
            [getattr(service, key) for key in _SIZED_BY],
            service.slots if service.has_own_slots else None,
            flags.counted(service),
            flags.has_uncounted(service),
            flags.may_stretch_context(service),
        ]

    def capacity(self, service: Service, host: Host, lock: Lock) -> str:
        return capacity_of(service, lock, host.uses_gpu)

    def fixes(self, placed: Placement) -> list[str]:
        is_shared = not placed.rank and placed.service.slots > 1
        return ["no request fails because others fill the context"] if is_shared else []

    def build_source(self, service: Service, host: Host) -> LlamaCpp:
        return host.llama_cpp_for(service)

    def layer_count(self, service: Service, lock: Lock) -> int:
        pin = lock.model(service.model)
        return pin.shape.blocks + 1 if pin and pin.shape else 0

    def can_shrink(self, service: Service, lock: Lock) -> bool:
        is_measured = shapes(service, lock).keys() == service.models.keys()
        is_declared = service.memory and is_only_a_bound(service, lock)
        return is_measured and not is_declared and not flags.has_uncounted(service)

    def smaller_settings(
        self, service: Service, host: Host, lock: Lock, fits: Callable[..., bool]
    ) -> Iterator[str]:
        return smaller_settings(service, host, lock, fits)

    def bytes_per_token(self, service: Service, lock: Lock) -> int | None:
        return dense_bytes(shape) if (shape := shapes(service, lock).get("model")) else None

    def benchmark(
        self, service: Service, host: Host, lock: Lock, layers: Sequence[int]
    ) -> LlamaBench | None:
        return LlamaBench(service, lock, host.uses_gpu, layers) if service.task == "chat" else None
