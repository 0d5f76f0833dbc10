"""Find the keys and values in a fleet's file that were pasted from a page, and altered by it."""

from collections.abc import Iterator

from sparkform.spec.document import Element
from sparkform.spec.problems import Problem
from sparkform.spec.typography import is_pasted_value, pasted


def pasted_values(node: Element) -> Iterator[Problem]:
    if isinstance(node.value, str) and is_pasted_value(node.value, node.is_quoted):
        yield Problem(node.place, *pasted(node.value))
    for item in node.value if isinstance(node.value, list) else ():
        yield from pasted_values(item)
    for key, child in node.entries.items():
        if is_pasted_value(key, is_quoted=False):
            yield Problem(child.place, *pasted(key))
        # What an owner's own variables should hold is not known here.
        elif key != "vars":
            yield from pasted_values(child)
