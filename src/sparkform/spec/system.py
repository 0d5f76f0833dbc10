"""Settings of the host's own system. Each is left alone unless it is given."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import MIB, Package, Section, Words, listed

LEAST_CLOCK = 300
_CUTS_SSH = "could cut the connection to the host"
_REFUSED_SYSCTLS = {
    r"net\.\w+\.(conf|neigh|route)\..*|net\.ipv4\.ip_(default_ttl|forward)": _CUTS_SSH,
    r"kernel\.(\w+_disabled|yama\.ptrace_scope)": "cannot be undone without a reboot",
    r"vm\.(drop_caches|compact_memory|stat_refresh)": "is an action, and no setting",
}
# Below these, the host could not start another login.
_FLOORS = dict.fromkeys(("kernel.pid_max", "kernel.threads-max", "vm.max_map_count"), 16384)
_FLOORS |= {"fs.file-max": 65536, "fs.nr_open": 65536, "net.netfilter.nf_conntrack_max": 4096}
_REFUSED_ARGUMENTS = {
    r"root\w*|r?d?init|ro|rw|single|emergency|rescue|[1sS]|break|(rd\.)?systemd\.(unit|mask|run)"
    r"|ip|net\.(ifnames|naming.scheme)|ipv6\.disable\w*|(acpi|pci)=off|--": (
        "could keep the host from coming back on the network",
        "remove it",
    ),
    r"(default_)?hugepages\w*|mem|memmap|cma|crashkernel": (
        "takes memory that the budget cannot count",
        "remove it; `sysctl: {vm.nr_hugepages: N}` is counted",
    ),
}
# The bytes that each unit of these takes. DGX OS's kernel has huge pages of 2 MiB.
_BYTES_OF = {"vm.min_free_kbytes": 1024} | dict.fromkeys(
    ("vm.nr_hugepages", "vm.nr_hugepages_mempolicy", "vm.nr_overcommit_hugepages"), 2 * MIB
)
# The kernel keeps twice this many ten-thousandths of the memory free.
_WATERMARKS = "vm.watermark_scale_factor"
SYSCTLS_THAT_TAKE = frozenset({*_BYTES_OF, _WATERMARKS})


def _parse_clock(value: object) -> int:
    found = re.fullmatch(r"(\d{3,4}) ?(mhz)?", str(value).strip().lower())
    if not found or int(found[1]) < LEAST_CLOCK:
        raise Invalid(f"`{value}` is not a clock rate", "write it in MHz, like 2200")
    return int(found[1])


def _check_sysctl(name: str) -> str:
    if not re.fullmatch(r"[a-z]+(\.[\w-]{1,64}){1,5}", name, re.ASCII):
        raise Invalid(f"{name!a} is not the name of a sysctl", "write it like vm.swappiness")
    for pattern, why in _REFUSED_SYSCTLS.items():
        if re.fullmatch(pattern, name):
            raise Invalid(f"`{name}` {why}", "remove it; set it by hand if you must")
    return name


def _parse_value(value: object) -> str:
    text = " ".join(str(value).split()) if isinstance(value, str | int) else ""
    if not re.fullmatch(r"[ -~]{1,256}", text):
        raise Invalid("expected a number, or one line of text", "write it like `vm.swappiness: 10`")
    return text


def _check_arguments(words: tuple[str, ...]) -> tuple[str, ...]:
    for index, word in enumerate(words):
        if not re.fullmatch(r"[\w.-]+(=[\w.,:=+/@-]*[\w.:=+/@-])?", word, re.ASCII):
            fix = "write them like [kho=off, quiet], with no quotes or spaces inside one"
            raise Invalid(f"{word!a} is not an argument of the kernel", fix, at=(index,))
        for pattern, (why, fix) in _REFUSED_ARGUMENTS.items():
            if re.fullmatch(f"({pattern})(=.*)?", word):
                raise Invalid(f"`{word}` {why}", fix, at=(index,))
    return words


class System(Section):
    gpu_clock_max: (
        Annotated[int, BeforeValidator(_parse_clock, json_schema_input_type=int | str)] | None
    ) = Field(default=None, description="Caps the GPU's clock, in MHz, from each boot")
    sysctl: dict[
        Annotated[str, AfterValidator(_check_sysctl)],
        Annotated[str, BeforeValidator(_parse_value, json_schema_input_type=int | str)],
    ] = Field(default_factory=dict, description="`{NAME: VALUE}`, set now and at each boot")
    headless: bool = Field(default=False, description="`true` boots with no desktop")
    kernel_args: Annotated[Words, AfterValidator(_check_arguments)] = Field(
        default=(), description="Added to the kernel's command line"
    )
    hold: Annotated[tuple[Package, ...], BeforeValidator(listed)] = Field(
        default=(), description="Packages that `ota` and apt leave at their versions"
    )
    wifi_power_save: bool | None = Field(
        default=None, description="`false` keeps Wi-Fi awake. Default: as it is"
    )

    @model_validator(mode="after")
    def _values_are_safe(self) -> "System":
        for name, value in self.sysctl.items():
            at = "sysctl", name
            if name in (*_FLOORS, *SYSCTLS_THAT_TAKE) and not re.fullmatch(
                r"0|[1-9]\d{0,18}", value
            ):
                raise Invalid(f"`{value}` is not a whole number", "write only digits", at=at)
            if name in _FLOORS and int(value) < _FLOORS[name]:
                raise Invalid(f"so few {_CUTS_SSH}", f"give at least {_FLOORS[name]}", at=at)
            if (name, value) == ("vm.overcommit_memory", "2"):
                cause = "with CUDA's large mappings, no further program could start"
                raise Invalid(cause, "remove it", at=at)
        return self

    def memory_taken(self, total: int) -> dict[str, int]:
        """Give the bytes that each sysctl keeps from programs, on a host with `total`."""
        each = _BYTES_OF | {_WATERMARKS: 2 * total // 10_000}
        return {
            name: each[name] * int(value) for name, value in self.sysctl.items() if name in each
        }
