"""Give a unit's stored state in today's format. The next converge writes it back so."""

from collections.abc import Iterable
from hashlib import sha256
from itertools import pairwise

from sparkform.agent.paths import GATEWAY_UNIT
from sparkform.agent.system import Json
from sparkform.agent.unit_text import revision, words_of


def converted_record(stored: Json) -> Json:
    # Format 2 kept each version's newer fields apart.
    details = stored.get("details", {})
    slots = (slot for slot in ("current", "previous", "trial") if stored.get(slot))
    return stored | {
        slot: _converted_version(stored[slot] | details.get(slot, {})) for slot in slots
    }


def _converted_version(version: Json) -> Json:
    # Format 1 said in the probe's arguments how to watch a unit.
    probe = dict(pairwise(words_of(version["text"], "ExecStartPost")))
    if "--patience" in probe:
        version["watch"] = {
            "task": probe["--task"],
            "patience": int(probe["--patience"]),
            "model": probe.get("--model"),
            "progress_metrics": ["llamacpp:n_decode_total", "vllm:generation_tokens_total"],
            "busy_metric": "llamacpp:requests_processing",
        }
    return version if "kind" in version else version | kind_shown_by(version)


def kind_shown_by(version: Json) -> Json:
    """Formats 1 and 2 recorded no kind, and a unit's file alone names none."""
    if version["unit"] == GATEWAY_UNIT:
        return {"kind": "gateway", "is_essential": True}
    if version.get("is_app"):
        return {"kind": "app", "is_isolated": True}
    if version.get("declared_in"):
        return {"kind": "managed"}
    return {"kind": "service", "takes_requests": not version.get("is_worker")}


def converted_start(stored: Json, unit_texts: Iterable[str]) -> Json:
    """Format 1 knew the version that a process started from by a hash of its whole text."""
    for text in unit_texts:
        if sha256(text.encode()).hexdigest() == stored["revision"]:
            return stored | {"revision": revision(text)}
    return stored
