"""Packages, sparkform's own programs, and the host-wide guards."""

from dataclasses import dataclass

from sparkform.facts import state, units
from sparkform.facts.sections import Answers, Questions, Survey, contents, existing
from sparkform.onhost.paths import PROGRAMS, USER
from sparkform.target.guards import GUARD_UNITS
from sparkform.target.node import Node
from sparkform.target.packages import packages_of


@dataclass(frozen=True)
class Tools:
    installed: set[str]
    # Optional packages that apt could not supply.
    unavailable: set[str]
    programs_digest: str
    has_user: bool
    files: dict[str, str]
    units: dict[str, state.UnitState]


class Toolchain(Survey[Tools]):
    def questions(self, node: Node) -> Questions:
        names = " ".join(name for kind in packages_of(node) for name in kind) or "dpkg"
        listing = "dpkg-query -Wf '${db:Status-Status} ${Package}\\n'"
        asked = state.questions() | units.questions(node)
        return asked | {
            # It exits with 1 for a package that it has never heard of.
            "packages": f"{listing} {names}; [ $? -lt 2 ]",
            "programs": existing(str(PROGRAMS), 'sha256sum "$@"'),
            "user": f"getent passwd {USER}",
            "guards": contents(" ".join(GUARD_UNITS)),
        }

    def parse(self, answers: Answers) -> Tools:
        statuses = (line.split() for line in answers.lines("packages"))
        return Tools(
            installed={words[1] for words in statuses if words[0] == "installed"},
            unavailable=set(state.host_record(answers).get("unavailable", ())),
            programs_digest=answers.text("programs")[:64],
            has_user=answers.attempt("user")[0],
            files=answers.files("guards"),
            units=units.states(answers),
        )
