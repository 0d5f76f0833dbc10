"""Change settings, remembering first what was found, and undo them."""

from functools import partial

from sparkform.agent.paths import AWAITING_REBOOT
from sparkform.agent.protocol import Request, attempt
from sparkform.agent.records import Changed, change_host_record, host_record
from sparkform.agent.system import Failure, read_text, run, write_file
from sparkform.agent.systemd import is_up
from sparkform.resources.machine.system.host.settings import setting_of

_WAY_BACK = "sparkform.sysctl"
_TRIAL_SECONDS = 20


class TrySysctls(Request[None]):
    """Set them until a timer puts them back, which only a request that gets through prevents."""

    values: dict[str, str]

    def run(self) -> None:
        settings = {key: setting_of(key) for key in self.values}
        before = {key: setting.read() for key, setting in settings.items()}
        _cancel_way_back()
        timer = f"--on-active={_TRIAL_SECONDS}", "--timer-property=AccuracySec=1"
        # systemd would read a `$` as a variable.
        back = (f"{settings[key].name}={before[key].replace('$', '$$')}" for key in before)
        run("systemd-run", "--collect", f"--unit={_WAY_BACK}", *timer, "sysctl", "-w", *back)
        for key in self.values:
            _remember(key, "")
        try:
            for key, value in self.values.items():
                settings[key].set(value)
        except Failure:
            for key, value in before.items():
                attempt(partial(settings[key].set, value))
            _cancel_way_back()
            raise


class SetSettings(Request[None]):
    values: dict[str, str]
    # Whether they are on trial.
    were_tried: bool = False

    def run(self) -> None:
        if self.were_tried:
            is_in_time = is_up(f"{_WAY_BACK}.timer")
            _cancel_way_back()
            if not is_in_time or any(setting_of(k).read() != v for k, v in self.values.items()):
                cause = f"the host heard nothing for {_TRIAL_SECONDS} s once they were set"
                raise Failure(f"{', '.join(self.values)} went back, since {cause}")
        for key, value in self.values.items():
            setting, before = setting_of(key), _remember(key, value)
            for path, text in setting.files(value).items():
                write_file(path, text)
            setting.set(value)
            _note_reboot(key, setting.is_in_force(value, before))


class UndoSettings(Request[None]):
    keys: list[str]

    def run(self) -> None:
        for key in self.keys:
            if changed := host_record().settings.get(key):
                setting = setting_of(key)
                for path in setting.files(changed.value):
                    path.unlink(missing_ok=True)
                setting.undo(changed.found)
                _note_reboot(key, setting.is_in_force(None, changed.value))
                with change_host_record() as record:
                    del record.settings[key]


def undo_all() -> list[str]:
    """Give a line for each that failed, or that needs a reboot."""
    outcomes = {key: attempt(UndoSettings([key]).run) for key in host_record().settings}
    left = [f"system.{key} was not undone: {o.error}" for key, o in outcomes.items() if o.error]
    waiting = read_text(AWAITING_REBOOT).split()
    return left + [f"system.{key} is undone from the next boot" for key in waiting]


def _remember(key: str, value: str) -> str | None:
    """Give the value that it was last set to. One that is only on trial has none."""
    with change_host_record() as record:
        changed = record.settings.setdefault(key, Changed(setting_of(key).read(), ""))
        before, changed.value = changed.value, value or changed.value
    return before or None


def _note_reboot(key: str, is_in_force: bool) -> None:
    waiting = set(read_text(AWAITING_REBOOT).split())
    updated = waiting - {key} if is_in_force else waiting | {key}
    if updated != waiting:
        write_file(AWAITING_REBOOT, " ".join(sorted(updated)))


def _cancel_way_back() -> None:
    run("systemctl", "stop", f"{_WAY_BACK}.timer", check=False)
