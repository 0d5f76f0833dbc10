"""What an engine in a container takes from a model's repository."""

import re

from sparkform.lock.pins import Lock, ModelPin, Part
from sparkform.lock.snapshots import loaded_bytes
from sparkform.spec import Service


def part_of(service: Service, key: str) -> Part:
    """Mistral's repositories hold two sets of weights. These flags ask for its own."""
    words = " ".join((*service.command, *service.args))
    formats = dict(re.findall(r"--(load|config)[-_]format[ =]['\"]?(\w+)", words))
    asked = formats.get("load", "auto")
    asked = formats.get("config", asked) if asked == "auto" else asked
    return "mistral" if key == "model" and asked == "mistral" else "snapshot"


def weight_bytes(service: Service, lock: Lock) -> int:
    """Give what each of its hosts loads."""
    sizes = ({file.name: file.size for file in pin.files} for pin in _pins(service, lock))
    return sum(map(loaded_bytes, sizes)) // (len(service.workers) + 1)


def remote_code_notes(service: Service, lock: Lock) -> list[str]:
    if service.env.get("HF_HUB_OFFLINE") == "0":
        return []
    return [f"warning: {pin.warning}" for pin in _pins(service, lock) if pin.warning]


def _pins(service: Service, lock: Lock) -> list[ModelPin]:
    pins = (lock.model(model, part_of(service, key)) for key, model in service.models.items())
    return [pin for pin in pins if pin]
