"""What a measured speed stands beside: published figures, and what the hardware allows."""

import re

from sparkform.fleet.node import Member

MEMORY_BANDWIDTH = 273 * 10**9
# An interface carries at best half of what it reports, and a link at fault about a fifteenth.
SLOW_LINK_SHARE = 1 / 8


def model_label(member: Member) -> str:
    """Its source, and the file that was chosen from it."""
    model = member.service.model
    # A whole repository has no one file.
    is_one_file = member.engine.part(member.service, "model") == "gguf"
    pin = member.node.lock.model(model) if is_one_file else None
    return f"{model} {pin.files[0].name}" if pin else str(model)


def published(member: Member, test: str, depth: int | None = None) -> float | None:
    """`test` is prompt or generation. Only a sweep has a `depth`."""
    label = model_label(member).lower().replace("_", "-")
    for figure in member.engine.published:
        words = (rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])" for word in figure.words.split())
        if all(re.search(w, label) for w in words):
            shallow = (None, None) if depth else (figure.prompt, figure.generation)
            both = shallow if depth is None else figure.sweep.get(depth, shallow)
            return both[test == "generation"]
    return None


def ceiling(member: Member, bytes_per_token: int | None) -> float | None:
    """Give the most tokens a second that the memory's bandwidth allows."""
    hosts = member.engine.hosts_reading_at_once(member.service)
    return hosts * MEMORY_BANDWIDTH / bytes_per_token if bytes_per_token else None


def link_warning(measured: float, reported: float | None) -> str | None:
    if not reported or measured >= SLOW_LINK_SHARE * reported:
        return None
    return (
        f"reports {reported:g} Gb/s and carries {measured:.1f}. If both hosts were idle, restart "
        "them with the cable in place, and measure again"
    )
