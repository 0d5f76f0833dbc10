"""The JSON Schema of inventories and group files, for editors.

It accepts whatever the loader does, and so is looser than the models: an editor types scalars
that the loader reads as text, any key may be null, and any may come from another file.
"""

import json
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from sparkform.spec.fleet import Link
from sparkform.spec.host import Host
from sparkform.spec.references import LITERAL
from sparkform.spec.sources import Model

SCHEMA_FILE = "sparkform.schema.json"
_SCALAR = {"type": ["string", "number", "boolean"]}
_DIGITS = {"type": "string", "pattern": r"^\s*\+?[0-9._eE+-]+\s*$"}
_YES_OR_NO = {"type": "string", "pattern": "^([01tTfFyYnN]|[oO][nNfF])"}
_LITERAL = {"type": "object", "required": [LITERAL], "maxProperties": 1}
_NULL = {"type": "null"}


def schema_text() -> str:
    definitions = TypeAdapter(Host | Link).json_schema(
        schema_generator=_AsWritten, ref_template="#/definitions/{model}"
    )["$defs"]
    host, link = ({"$ref": f"#/definitions/{name}"} for name in ("Host", "Link"))
    hosts = {"type": "object", "additionalProperties": _either(host, _NULL)}
    links = {"type": ["array", "null"], "items": link}
    keys = {
        "hosts": hosts | {"description": "Each host's keys, by its name"},
        "links": links | {"description": "The cables and switches between hosts"},
    }
    document = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A sparkform inventory, or a file of group_data/",
        "if": {"type": "object", "anyOf": [{"required": [key]} for key in keys]},
        "then": {"properties": keys, "additionalProperties": False},
        "else": _either(host, _NULL),
        "definitions": definitions,
    }
    return json.dumps(document, indent=1) + "\n"


class _AsWritten(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return _either(_SCALAR, _LITERAL)

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return _either(super().int_schema(schema), _DIGITS)

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return _either(super().float_schema(schema), _DIGITS)

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        return _either({"enum": [True, False, 0, 1]}, _YES_OR_NO)

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        return _either(super().tuple_schema(schema), _SCALAR, _LITERAL)

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        values = self.generate_inner(schema["values_schema"])
        return {"type": "object", "additionalProperties": _either(values, _NULL)}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        fields = schema["cls"].model_fields
        keys = {
            name: _either(key, _NULL) | {"description": fields[name].description}
            for name, key in super().model_schema(schema)["properties"].items()
        }
        section = {"type": "object", "properties": keys, "additionalProperties": False}
        return _either(section, _SCALAR) if schema["cls"] is Model else section

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _either(*choices: JsonSchemaValue) -> JsonSchemaValue:
    flat = [one for choice in choices for one in choice.get("anyOf", [choice])]
    bare = [{k: v for k, v in one.items() if k != "description"} for one in flat]
    return {"anyOf": [one for index, one in enumerate(bare) if one not in bare[:index]]}
