"""The sizes that a service is given from its hosts' spare memory."""

from typing import NamedTuple

from sparkform.agent.system import format_size


class Sizes(NamedTuple):
    # The longest request, and how many may be in hand.
    context: int
    slots: int
    # Bytes for conversations between their turns.
    cache: int
    # For each slot: the points that a sliding or recurrent model can go back to.
    checkpoints: int

    def __str__(self) -> str:
        context = self.context if self.context % 1024 else f"{self.context // 1024}k"
        cache = f" with a cache of {format_size(self.cache)}" if self.cache else ""
        return f"{self.slots} x {context}{cache}"
