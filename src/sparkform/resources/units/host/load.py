"""Read the memory that a unit holds, and the figures that its server gives of its work."""

from dataclasses import field

from sparkform.agent.network import metric_values, read_key, request
from sparkform.agent.paths import API_KEY
from sparkform.agent.protocol import Data, Query
from sparkform.resources.units.host.memory import held_by
from sparkform.resources.units.host.supervision import processes_of
from sparkform.resources.units.records import record_of


class Load(Data):
    """A figure is None if the server does not give it."""

    memory: int = 0
    # Requests, now.
    running: float | None = None
    waiting: float | None = None
    # Tokens since it started: of all prompts, those of them that were cached, and of answers.
    prompt: float | None = None
    cached: float | None = None
    generated: float | None = None

    @property
    def cached_share(self) -> float | None:
        return self.cached / self.prompt if self.prompt and self.cached is not None else None


class ReadLoad(Query[Load]):
    unit: str
    # By each figure of `Load`, the metrics that add up to it.
    metrics: dict[str, list[str]] = field(default_factory=dict)
    # Whether the host has a GPU that answers.
    gpu: bool = False

    def run(self) -> Load:
        if not (version := record_of(self.unit).latest):
            return Load()
        key = read_key(version.secrets.get(API_KEY))
        text = request(version.port, "/metrics", key=key, timeout=2)[1] if self.metrics else ""
        found = ((name, metric_values(text, names)) for name, names in self.metrics.items())
        figures = {name: sum(map(float, values)) for name, values in found if values}
        return Load(held_by(processes_of(version), self.gpu), **figures)
