"""Write what follows from sparkform.spec's models: the reference's tables, and the schema."""

import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sparkform import spec
from sparkform.spec.gateway import Tls
from sparkform.spec.host import Registry
from sparkform.spec.schema import SCHEMA_FILE, schema_text

ROOT = Path(__file__).parents[1]
_TABLE = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
# Sections too small for a table of their own.
_INLINE = {
    spec.Ssh: ("", spec.Ssh),
    spec.Hub: ("", spec.Hub),
    Tls | None: ("", Tls),
    spec.Memory: ("", spec.Memory),
    dict[str, Registry]: (".NAME", Registry),
}


def generated() -> dict[Path, str]:
    reference = ROOT / "docs/reference.md"
    text = _TABLE.sub(lambda m: m[1] + _table(getattr(spec, m[2])) + m[3], reference.read_text())
    return {reference: text, ROOT / SCHEMA_FILE: schema_text()}


def _table(section: type[BaseModel]) -> str:
    return "".join(["| Key | Default | Meaning |\n|---|---|---|\n", *_rows(section)])


def _rows(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if not field.description:
            raise ValueError(f"{section.__name__}.{name} has no description")
        meaning, _, default = field.description.partition(". Default: ")
        yield f"| `{prefix}{name}` | {default or _default(field)} | {meaning} |\n"
        if field.annotation in _INLINE:
            step, inner = _INLINE[field.annotation]
            yield from _rows(inner, f"{name}{step}.")


def _default(field: FieldInfo) -> str:
    value = field.get_default(call_default_factory=True)
    if field.is_required():
        return "required"
    if isinstance(value, BaseModel):
        return ""
    if isinstance(value, str | bool):
        return f"`{value if isinstance(value, str) else str(value).lower()}`"
    return str(value) if value else "none"


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
