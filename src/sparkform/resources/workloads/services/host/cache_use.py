"""Read how much of its prompts a server has found in its cache since it started."""

from sparkform.agent.network import metric_values, read_key, request
from sparkform.agent.protocol import Data, Query


class CacheUse(Data):
    cached: float = 0
    total: float = 0


class ReadCacheUse(Query[CacheUse]):
    port: int
    # Counters of tokens: the one of those that were cached, and those that add up to all.
    cached_metric: str
    total_metrics: list[str]
    key_file: str | None

    def run(self) -> CacheUse:
        text = request(self.port, "/metrics", key=read_key(self.key_file))[1]
        cached = list(map(float, metric_values(text, [self.cached_metric])))
        total = sum(map(float, metric_values(text, self.total_metrics)))
        return CacheUse(sum(cached), total) if cached else CacheUse()
