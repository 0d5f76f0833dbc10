"""No name from a Hub, or from an edited lock file, leads out of the model store."""

import os
from pathlib import PurePosixPath

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from sparkform.agent.paths import MANIFEST
from sparkform.lock.pins import FilePin
from sparkform.resources.content.models.desired import FileSet
from support.awkward import PIECES

STORE = PurePosixPath("/store")
steps = st.sampled_from(["..", ".", "", "a", MANIFEST]) | st.sampled_from([*PIECES, "\0", "..."])


@settings(max_examples=300)
@given(st.lists(steps, min_size=1, max_size=4).map("/".join))
def test_a_name_is_refused_or_stays_in_its_own_folder(name):
    try:
        pin = FilePin(name=name, size=1, digest="0" * 64)
    except ValidationError:
        return
    folder = FileSet("models", "", (pin,)).folder(STORE)
    assert PurePosixPath(os.path.normpath(folder)).parent == STORE / "models"
    assert os.path.normpath(folder / pin.name) == f"{folder}/{name}" != f"{folder}/{MANIFEST}"
