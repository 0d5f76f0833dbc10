import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkform.resources.gateway.host.bodies import Unreadable, conversation_in, model_in

TEXT = st.text('"\\/{}[],: \nmodelé🙂')
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT | st.just("model"), inner),
    max_leaves=8,
)
FORM = "multipart/form-data; boundary=B"


@given(st.dictionaries(TEXT, VALUES, max_size=3), TEXT, st.booleans(), st.sampled_from([None, 1]))
def test_it_finds_what_a_parser_finds(before, name, is_ascii, indent):
    body = json.dumps(before | {"model": name, "z": 1}, ensure_ascii=is_ascii, indent=indent)
    named = model_in(raw := body.encode(), "application/json")
    assert named.model == json.loads(raw[named.span]) == name


@given(st.text('{}[]",:\\ 1amodel').map(lambda text: f"{{{text}".encode()) | st.binary())
def test_nonsense_is_only_unreadable(body):
    conversation_in(body)
    for kind in ("", FORM, "multipart/form-data"):
        with pytest.raises(Unreadable):
            model_in(body.replace(b"model", b""), kind)


@pytest.mark.parametrize("filling", [b'"' + b'\\"' * 2**18, b"[" * 2**16, b" " * 2**20])
def test_no_body_takes_long(filling):
    start = time.process_time()
    with pytest.raises(Unreadable):
        model_in(b'{"a": [' + filling, "")
    assert time.process_time() - start < 2


def part(disposition, text):
    return f"--B\r\nContent-Disposition: form-data; {disposition}\r\n\r\n{text}\r\n"


@pytest.mark.parametrize("field", ['name="model"', "name=model", 'name="model"\r\nA: b'])
def test_a_forms_field_is_not_taken_from_a_file(field):
    decoy = part('name="file"; filename="model"', 'name="model"\r\n\r\nother\r\n-B')
    body = f"{decoy}{part('name=models', 'no')}{part(field, 'a/b')}--B--\r\n".encode()
    assert body[model_in(body, FORM).span] == b"a/b"
