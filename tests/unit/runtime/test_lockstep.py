"""A role that hosts come to from different lines is refused."""

import pytest

from sparkform.runtime.lockstep import out_of_step

ONE, OTHER, INNER = "deploy.py:3", "deploy.py:5", "site.py:9"


@pytest.mark.parametrize(
    ("a", "b", "is_refused"),
    [
        ([(ONE,)], [(ONE,)], False),
        ([(ONE,)], [(ONE,), (OTHER,)], False),
        ([(ONE,)], [(OTHER,)], True),
        ([(INNER, ONE)], [(INNER, OTHER)], True),
    ],
    ids=["one line", "once more", "two branches", "two branches to one function"],
)
def test_hosts_take_a_role_in_step(a, b, is_refused):
    fault = out_of_step({"links": {"a": [(ONE,)]}, "serving": {"a": a, "b": b}})
    said = f"{ONE}: a comes to the role serving from this line, and b from {OTHER}"
    assert fault.startswith(said) if is_refused else fault is None
