"""Run each candidate in the service's place, as a version on trial that is never kept."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import field
from statistics import fmean

from sparkform.agent.deploy_lock import is_held_by
from sparkform.agent.jobs import Progress
from sparkform.agent.network import read_key
from sparkform.agent.paths import API_KEY
from sparkform.agent.protocol import Data
from sparkform.agent.system import Failure
from sparkform.agent.systemd import is_up
from sparkform.resources.units.host import lifecycle
from sparkform.resources.units.host.smoke import SmokeTest
from sparkform.resources.units.records import Version
from sparkform.verbs.bench.host.measuring import InPlaceOfService
from sparkform.verbs.bench.host.streams import Server, TimedAnswer, converse, speed_at_length
from sparkform.verbs.tuning.host.race import Race


class Contender(Data):
    label: str
    version: Version
    # The contender that it adds further settings to, or else itself.
    base: int


class Timings(Data):
    # By round, the tokens a second of all users together, prompts included.
    speeds: dict[int, float] = field(default_factory=dict)
    answers: list[TimedAnswer] = field(default_factory=list)
    error: str | None = None


class PromptSet(Data):
    # For each kind of text, its prompts.
    prompts: list[list[str]] = field(repr=False)
    users: int
    new_tokens: int
    temperature: float

    def of_round(self, number: int) -> list[list[str]]:
        """Give each user's prompts: one of each kind."""
        places = range(number * self.users, (number + 1) * self.users)
        return [[kind[place % len(kind)] for kind in self.prompts] for place in places]


class _Stopped(Exception):
    """The time is up, or the run that asked for it has gone."""


class Tune(InPlaceOfService[list[Timings]]):
    # The first has the declared settings.
    contenders: list[Contender]
    smoke_test: SmokeTest
    prompt_set: PromptSet
    seconds: int
    is_full: bool

    def run(self, progress: Progress) -> list[Timings]:
        stopwatch = _Stopwatch(self, progress)
        race = Race([one.base for one in self.contenders], stopwatch.measure, stopwatch.used)
        with self.service_stopped(progress), suppress(_Stopped):
            race.run_all() if self.is_full else race.run()
        return stopwatch.timings


class _Stopwatch:
    def __init__(self, job: Tune, progress: Progress) -> None:
        self.job, self.progress, self.began = job, progress, time.monotonic()
        self.timings = [Timings() for _ in job.contenders]
        # By round. A longer answer would hide more of its prompt's time, and so seem faster.
        self.lengths: dict[int, float] = {}

    def used(self) -> float:
        return (time.monotonic() - self.began) / self.job.seconds

    def measure(self, index: int, number: int) -> float | None:
        contender, timings = self.job.contenders[index], self.timings[index]
        work = self.job.prompt_set

        def show(doing: str = "") -> None:
            if self.used() >= 1 or not is_held_by(self.job.run_id):
                raise _Stopped
            self.progress(f"round {number + 1}: {contender.label}")

        try:
            self._start(version := contender.version, show)
            if not timings.speeds and (cause := self.job.smoke_test.take(version).objection):
                raise Failure(cause)
            show()
            server = Server(version.port, version.called, read_key(version.secrets.get(API_KEY)))
            options = {
                "max_tokens": work.new_tokens,
                "temperature": work.temperature,
                "seed": number,
            }
            left = (1 - self.used()) * self.job.seconds
            answers, _ = converse(server, work.of_round(number), options, left)
        except Failure as failure:
            show()
            timings.error = str(failure)
            return None
        timings.answers += answers
        length = self.lengths.setdefault(number, fmean(answer.tokens for answer in answers))
        return timings.speeds.setdefault(number, work.users * speed_at_length(answers, length))

    def _start(self, version: Version, show: Callable[[str], None]) -> None:
        lifecycle.stop(version.unit)
        if is_up(version.unit):
            raise Failure("the one before it could not be stopped")
        lifecycle.stage(version, {})
        lifecycle.load_trial(version)
        lifecycle.start(version, show)
