"""Share out whole layers."""

from collections.abc import Sequence


def apportion(layers: int, weights: Sequence[float]) -> tuple[int, ...]:
    """As near to the weights as whole numbers get, with at least one each."""
    ideal = [layers * weight / sum(weights) for weight in weights]
    counts = [1] * len(weights)
    for _ in range(layers - len(weights)):
        counts[max(range(len(counts)), key=lambda index: ideal[index] - counts[index])] += 1
    return tuple(counts)
