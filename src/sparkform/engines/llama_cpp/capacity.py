"""What a llama.cpp service's sizes come to, in its owner's words."""

from sparkform.engines.llama_cpp.conversations import parked_bytes
from sparkform.engines.llama_cpp.sizing import rests_on_memory, settings_for, shapes, sizes_of
from sparkform.lock.pins import Lock
from sparkform.spec import Service

_LONG_CONVERSATION = 30_000


def capacity_of(service: Service, lock: Lock, gpu: bool) -> str:
    known = shapes(service, lock)
    sizes, settings = sizes_of(service, known, gpu), settings_for(service, known, gpu)
    one, many = ("person", "people") if service.task == "chat" else ("input", "inputs")
    text = f"serves {sizes.slots} {many} at once, with up to {sizes.context:,} tokens each"
    if sizes.slots == 1:
        text = f"serves 1 {one} at a time, with up to {sizes.context:,} tokens"
    if service.task == "chat" and (shape := known.get("model")):
        length, draft = min(sizes.context, _LONG_CONVERSATION), known.get("draft")
        kept = sizes.slots + settings.prompt_cache // parked_bytes(shape, settings, draft, length)
        text += f", and keeps {kept} conversation{'s' if kept > 1 else ''} of {length:,} tokens"
    if sizes.slots >= service.slots:
        return text
    if rests_on_memory(service, known):
        return (
            f"{text}. Each slot takes a whole `context`, which nothing here can count: to run "
            f"{service.slots}, make `memory` cover them, and set `cache`"
        )
    if service.has_own_slots:
        text += f". Memory allows only {sizes.slots} of its {service.slots} `slots`"
        return f"{text}, so further requests wait. A smaller `context` lets more in"
    return f"{text}. Further requests wait; set `slots` to run as many as the budget holds"
