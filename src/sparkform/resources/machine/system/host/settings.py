"""One class for each kind of setting."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from sparkform.agent.gpu import ask_gpu
from sparkform.agent.gpu_clock import SampleClock
from sparkform.agent.grub import coming_boots
from sparkform.agent.paths import UNITS
from sparkform.agent.system import Failure, read_text, run
from sparkform.agent.systemd import is_up, unit_states
from sparkform.agent.unit_text import HEADING, unit_file

CLOCK_UNIT = "sparkform.clock.service"
SYSCTLS, SYSCTL_FILES = Path("/proc/sys"), Path("/etc/sysctl.d")
GRUB_SETTINGS, GRUB_MENU = Path("/etc/default/grub.d"), Path("/boot/grub/grub.cfg")
COMMAND_LINE = Path("/proc/cmdline")
NETWORK_SETTINGS = Path("/etc/NetworkManager/conf.d")
# Such folders are read in order, and the last file wins.
_LAST = "zz-sparkform"
# The GPU takes the nearest rate that it has.
_CLOCK_STEP = 15


class Setting:
    needs_reboot = False

    def __init__(self, name: str) -> None:
        self.name = name

    def files(self, value: str) -> dict[Path, str]:
        return {}

    def obstacle(self) -> str | None:
        """Say why this host cannot have it."""
        return None

    def read(self) -> str:
        """Give what `undo` must put back."""
        return ""

    def drift(self, value: str) -> str | None:
        """Say how it differs from `value`, apart from its files and from a pending reboot."""
        return None if (now := self.read()) == value else f"it is {now}"

    def is_in_force(self, value: str | None, before: str | None) -> bool:
        """Of one that needs a reboot, whether this boot is as `value`, or undone for None."""
        return True

    def set(self, value: str) -> None:
        """Its files have been written."""

    def undo(self, found: str) -> None:
        """Its files have gone."""
        self.set(found)


class Sysctl(Setting):
    @property
    def path(self) -> Path:
        return SYSCTLS / self.name.replace(".", "/")

    def files(self, value: str) -> dict[Path, str]:
        return {SYSCTL_FILES / f"{_LAST}-{self.name}.conf": f"{HEADING}\n{self.name} = {value}\n"}

    def obstacle(self) -> str | None:
        if not self.path.is_file():
            return "its kernel has no such sysctl"
        return None if self.path.stat().st_mode & 0o600 == 0o600 else "it is no setting"

    def read(self) -> str:
        return " ".join(read_text(self.path).split())

    def set(self, value: str) -> None:
        try:
            self.path.write_text(f"{value}\n")
        except OSError as error:
            raise Failure(f"the kernel refuses {self.name} = {value}: {error.strerror}") from None
        if (now := self.read()) != value:
            raise Failure(f"the kernel makes {now} of {self.name} = {value}")

    def undo(self, found: str) -> None:
        if self.path.exists():
            self.set(found)


class ClockCap(Setting):
    """The driver forgets it at each boot, and cannot say what it is."""

    def files(self, value: str) -> dict[Path, str]:
        heading = [("Description", "sparkform: cap the GPU's clock"), ("StartLimitIntervalSec", 0)]
        heading += [(key, "nvidia-persistenced.service") for key in ("After", "PartOf")]
        service = [("Type", "oneshot"), ("RemainAfterExit", "yes"), ("TimeoutStartSec", 60)]
        service += [("ExecStart", f"nvidia-smi --lock-gpu-clocks=300,{value}")]
        service += [("Restart", "on-failure"), ("RestartSec", 5)]
        boot = [("WantedBy", "multi-user.target")]
        return {
            UNITS / CLOCK_UNIT: unit_file({"Unit": heading, "Service": service, "Install": boot})
        }

    def drift(self, value: str) -> str | None:
        state = unit_states(CLOCK_UNIT)[CLOCK_UNIT]
        if (state["ActiveState"], state["UnitFileState"]) != ("active", "enabled"):
            return f"{CLOCK_UNIT} is {state['ActiveState']} and {state['UnitFileState']}"
        rates = (sample.mhz for sample in SampleClock().run())
        return next(
            (f"the GPU runs at {r} MHz" for r in rates if r > int(value) + _CLOCK_STEP), None
        )

    def set(self, value: str) -> None:
        run("systemctl", "daemon-reload")
        run("systemctl", "enable", CLOCK_UNIT)
        if run("systemctl", "restart", CLOCK_UNIT, check=False).returncode:
            log = run("journalctl", "--unit", CLOCK_UNIT, "--lines=5", "--output=cat").stdout
            raise Failure("nvidia-smi refuses the cap", log)

    def undo(self, found: str) -> None:
        run("systemctl", "stop", CLOCK_UNIT, check=False)
        (UNITS / "multi-user.target.wants" / CLOCK_UNIT).unlink(missing_ok=True)
        run("systemctl", "daemon-reload")
        run("systemctl", "reset-failed", CLOCK_UNIT, check=False)
        # If it fails, the next boot lifts it.
        ask_gpu("nvidia-smi", "--reset-gpu-clocks")


class Headless(Setting):
    """A desktop that runs is left alone, since this very run may be in one of its windows."""

    needs_reboot = True

    def read(self) -> str:
        return run("systemctl", "get-default").stdout.split()[-1]

    def drift(self, value: str) -> str | None:
        return None if (now := self.read()) == "multi-user.target" else f"it boots into {now}"

    def is_in_force(self, value: str | None, before: str | None) -> bool:
        return is_up("graphical.target") == (self.read() == "graphical.target")

    def set(self, value: str) -> None:
        self.undo("multi-user.target")

    def undo(self, found: str) -> None:
        run("systemctl", "set-default", found)


class KernelArguments(Setting):
    needs_reboot = True

    def files(self, value: str) -> dict[Path, str]:
        line = f'GRUB_CMDLINE_LINUX_DEFAULT="$GRUB_CMDLINE_LINUX_DEFAULT {value}"'
        return {GRUB_SETTINGS / f"{_LAST}.cfg": f"{HEADING}\n{line}\n"}

    def obstacle(self) -> str | None:
        return None if shutil.which("update-grub") else "it has no update-grub"

    def drift(self, value: str) -> str | None:
        boots = coming_boots(read_text(GRUB_MENU), read_text(GRUB_MENU.with_name("grubenv")))
        lacking = [word for word in value.split() if not boots or word not in boots[-1].arguments]
        return f"GRUB's menu lacks {' '.join(lacking)}" if lacking else None

    def is_in_force(self, value: str | None, before: str | None) -> bool:
        running, wanted = set(read_text(COMMAND_LINE).split()), set((value or "").split())
        return wanted <= running and running.isdisjoint(set((before or "").split()) - wanted)

    def set(self, value: str) -> None:
        run("update-grub")
        if fault := self.drift(value):
            raise Failure(f"{fault}, even after update-grub")

    def undo(self, found: str) -> None:
        run("update-grub")


class Hold(Setting):
    def obstacle(self) -> str | None:
        return None if self._status().endswith(" installed") else "that package is not installed"

    def read(self) -> str:
        return str(self._status().startswith("hold ")).lower()

    def drift(self, value: str) -> str | None:
        return None if self.read() == value else "it is not held"

    def set(self, value: str) -> None:
        if self.read() != value:
            run("apt-mark", "hold" if value == "true" else "unhold", self.name)

    def _status(self) -> str:
        listing = "dpkg-query", "--show", "--showformat=${Status}", self.name
        return run(*listing, check=False).stdout


class WifiPowerSave(Setting):
    """NetworkManager only reads its settings again, so no connection drops."""

    def files(self, value: str) -> dict[Path, str]:
        text = f"{HEADING}\n[connection]\nwifi.powersave={3 if value == 'true' else 2}\n"
        return {NETWORK_SETTINGS / f"{_LAST}-wifi.conf": text}

    def obstacle(self) -> str | None:
        return None if shutil.which("nmcli") else "it has no NetworkManager"

    def read(self) -> str:
        return " ".join(f"{name}={state}" for name, state in self._connected().items())

    def drift(self, value: str) -> str | None:
        states = self._connected().items()
        wrong = (
            f"it is {on} for {name}" for name, on in states if (on == "on") != (value == "true")
        )
        return next(wrong, None)

    def set(self, value: str) -> None:
        state = "on" if value == "true" else "off"
        self.undo(" ".join(f"{name}={state}" for name in self._connected()))

    def undo(self, found: str) -> None:
        run("nmcli", "general", "reload", "conf", check=False)
        for name, _, state in (pair.partition("=") for pair in found.split()):
            run("iw", "dev", name, "set", "power_save", state, check=False)

    def _connected(self) -> dict[str, str]:
        """NetworkManager sets it as each connects, so no other interface says anything."""
        blocks = run("iw", "dev", check=False).stdout.split("Interface ")[1:]
        names = (block.split()[0] for block in blocks if re.search(r"(?m)^\s+ssid ", block))
        states = {n: run("iw", "dev", n, "get", "power_save", check=False).stdout for n in names}
        return {name: text.split()[-1] for name, text in states.items() if "Power save" in text}


_KINDS = {
    "sysctl": Sysctl,
    "gpu_clock_max": ClockCap,
    "headless": Headless,
    "kernel_args": KernelArguments,
    "hold": Hold,
    "wifi_power_save": WifiPowerSave,
}


def setting_of(key: str) -> Setting:
    kind, _, name = key.partition(".")
    return _KINDS[kind](name)


def files_of(settings: Mapping[str, str]) -> dict[str, str]:
    files = (setting_of(key).files(value) for key, value in settings.items())
    return {str(path): text for each in files for path, text in each.items()}
