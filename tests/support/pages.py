"""The examples in the README and in docs/."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))


class Example(NamedTuple):
    page: str
    line: int
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def examples(language):
    found = []
    for page in PAGES:
        text = page.read_text()
        for block in re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            found.append(Example(page.name, text.count("\n", 0, block.start()) + 1, block[1]))
    return found


def deploy_examples():
    found = (e for e in examples("python") if re.search(r"from sparkform\.(roles|facts)", e.text))
    return [example for example in found if not example.text.startswith("# inventory.py")]
