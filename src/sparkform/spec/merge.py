"""Lay a host's own entry over its groups' files."""

from collections.abc import Iterable

from sparkform.spec.document import Element
from sparkform.spec.problems import Place, Problem, some_of
from sparkform.spec.sources import SOURCE_KEYS

# Models and secrets mean nothing in part. `*` is any name.
_REPLACED_WHOLE = (
    ("models", "*"),
    ("services", "*", "model"),
    ("services", "*", "mmproj"),
    ("services", "*", "draft"),
    ("services", "*", "api_key"),
    ("services", "*", "env", "*"),
    *((section, "*", key, "*") for section in ("apps", "jobs") for key in ("env", "files")),
    ("gateway", "keys", "*"),
    ("gateway", "tls", "key"),
    ("ssh", "sudo_password"),
    ("hub", "token"),
    ("registries", "*", "password"),
)
_BUILDS = (("llama_cpp",), ("services", "*", "llama_cpp"))
# A key with no value: its path, where it stands, and what it removed.
_Removal = tuple[tuple[str, ...], Place, Element]


def merge_layers(layers: Iterable[Element]) -> tuple[Element, list[Problem]]:
    """Merge in order, and refuse each key that removes something just by having no value."""
    merged, removals = Element(None, Place()), list[_Removal]()
    for layer in layers:
        merged = _merge(merged, layer, (), removals)
    return merged, [slip for removal in removals if (slip := _slip(merged, *removal))]


def _merge(
    base: Element | None, over: Element, path: tuple[str, ...], removals: list[_Removal]
) -> Element:
    if not isinstance(over.value, dict):
        return over
    merged = {} if base is None or _matches(path, _REPLACED_WHOLE) else dict(base.entries)
    if _matches(path, _BUILDS):
        given = {key for key, child in over.value.items() if child.value is not None}
        outdated = SOURCE_KEYS if given & SOURCE_KEYS else frozenset()
        outdated |= {"cmake"} if "prebuilt" in given else set()
        merged = {key: child for key, child in merged.items() if key not in outdated}
    for key, child in over.value.items():
        if child.value is not None:
            merged[key] = _merge(merged.get(key), child, (*path, key), removals)
        elif (removed := merged.pop(key, None)) and removed.value and child.is_bare:
            removals.append(((*path, key), child.place, removed))
    return Element(merged, over.place)


def _slip(merged: Element, path: tuple[str, ...], place: Place, removed: Element) -> Problem | None:
    """Word a removal, unless a later file gave it all back."""
    for key in path:
        merged = merged.entries.get(key, Element(None, place))
    lost = [name for name in removed.entries if name not in merged.entries]
    if merged.value is not None and (not lost or _matches(path, _REPLACED_WHOLE)):
        return None
    workloads = ((section, "*") for section in ("services", "apps", "jobs"))
    is_one_thing = not lost or _matches(path, (*_REPLACED_WHOLE, *workloads))
    names = [path[-1]] if is_one_thing else lost
    sources = [removed] if is_one_thing else [removed.entries[name] for name in lost]
    files = some_of(dict.fromkeys(source.place.file for source in sources))
    cause = f"has no value, so it would remove {some_of([f'`{name}`' for name in names])}"
    fix = f"to keep that, delete the key; to remove it, write `{path[-1]}: null`"
    return Problem(place, f"{cause}, from {files}", fix)


def _matches(path: tuple[str, ...], patterns: tuple[tuple[str, ...], ...]) -> bool:
    return any(
        len(pattern) == len(path)
        and all(wanted in ("*", key) for wanted, key in zip(pattern, path, strict=True))
        for pattern in patterns
    )
