"""Judge a race, and word its winner as YAML."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import yaml

from sparkform.agent.system import Json
from sparkform.spec import Model, Service
from sparkform.verbs.bench.host.streams import generation_speed
from sparkform.verbs.tuning.desired import Candidate
from sparkform.verbs.tuning.host.job import Timings, Tune
from sparkform.verbs.tuning.host.race import first_final, gain, is_decided, winner


def findings_of(
    service: Service, candidates: Sequence[Candidate], job: Tune, timings: Sequence[Timings]
) -> Json:
    """As `tune --json` prints them."""
    rows, speeds = [], [own.speeds for own in timings]
    for candidate, own in zip(candidates, timings, strict=True):
        if not (own.speeds or own.error):
            continue
        found = gain(own.speeds, speeds[0], first_final(job.is_full)) or gain(own.speeds, speeds[0])
        drafted = sum(answer.drafted for answer in own.answers)
        row = {
            "label": candidate.label,
            "rounds": len(own.speeds),
            "speed": fmean(own.speeds.values()) if own.speeds else None,
            "generation": generation_speed(own.answers) if own.answers else None,
            "gain": found and found.ratio,
            "interval": [found.low, found.high] if found and found.low else None,
            "acceptance": sum(a.accepted for a in own.answers) / drafted if drafted else None,
            "changes_answers": candidate.changes_answers,
            "error": own.error,
        }
        rows.append(row)
    others = list(zip(candidates, timings, strict=True))[1:]
    best = winner(speeds, [one.base for one in job.contenders], job.is_full)
    pick = None if best is None else candidates[best]
    return {
        "candidates": rows,
        "compared": [one.label for one, own in others if gain(own.speeds, speeds[0])],
        # A further setting is tried only on top of the leader.
        "not_tried": [
            one.label for one, own in others if one.base == one.label and own == Timings()
        ],
        "is_decided": is_decided(speeds, job.is_full),
        "pick": pick and pick.label,
        "yaml": pick and as_yaml(service, pick.changes),
    }


def as_yaml(service: Service, changes: Mapping[str, object]) -> str:
    """Give the keys that take the place of the service's own. A key with `null` is removed."""
    # `args` hold what `draft: auto` came to, so the two stand or fall together.
    is_drafting = not changes.keys().isdisjoint(("draft", "args"))
    keys = ({"draft": service.draft, "args": service.args} if is_drafting else {}) | dict(changes)
    if isinstance(env := keys.pop("env", None), dict):
        keys["env"] = dict.fromkeys(service.env.keys() - env.keys())
    written = {key: _written(value) for key, value in keys.items()}
    lines = (
        yaml.safe_dump([v], default_flow_style=True, width=10**6)[1:-2] for v in written.values()
    )
    return "".join(f"{key}: {line}\n" for key, line in zip(written, lines, strict=True))


def _written(value: object) -> object:
    if isinstance(value, Model):
        keys = value.model_dump(exclude_defaults=True, exclude={"file", "files"})
        keys |= {"files": list(value.files)} if value.files else {}
        return keys | ({"file": value.file.written} if value.file else {})
    return list(value) if isinstance(value, tuple) else value
