"""Write unit files in which a user's text stays text, and tell when one needs a restart."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import field
from hashlib import sha256
from pathlib import PurePosixPath

from sparkform.agent.paths import AGENT, CUDA_CACHES, DOCKER, WITH_GPU
from sparkform.agent.protocol import Data

HEADING = "# Managed by sparkform, which undoes edits. Change the inventory instead."
Settings = list[tuple[str, object]]
# What systemd does around a program, which the program never sees.
_SUPERVISION = re.compile(
    r"(ExecStartPre|ExecStartPost|ExecStopPost|Restart\w*|Timeout\w*|MemorySwapMax)="
)
# It only shortens a later start, so a running program has no use for it.
_CUDA_CACHE = re.compile(rf"(Environment=CUDA_CACHE_PATH=|ReadWritePaths=-){CUDA_CACHES}/")
# The agent stays as the parent of a rank's container, and is told the claim.
_AGENTS_CLAIM = re.compile(rf"^(ExecStart=\S+ -I {AGENT} \w+ \S+) --claim \d+")
# A program sees the same GPU however Docker hands it over, so that can change at its next start.
_GPU_HANDOVER = " ".join((*WITH_GPU, DOCKER))


class Parts(Data):
    """What a program puts into its unit."""

    argv: list[str]
    # The agent's program that waits for it to answer, with its arguments.
    probe: list[object]
    settings: Settings
    # Further arguments of the check before its start.
    gate: list[object] = field(default_factory=list)
    # The folders of a store that it uses, and other paths that it reads.
    folders: list[PurePosixPath] = field(default_factory=list)
    mounts: list[PurePosixPath] = field(default_factory=list)
    # Units that must be up first.
    needs: list[str] = field(default_factory=list)
    before_gate: list[list[object]] = field(default_factory=list)
    after_gate: list[list[object]] = field(default_factory=list)
    after_stop: list[list[object]] = field(default_factory=list)
    stop_seconds: int = 15
    # It sizes itself by the memory that is free, so it starts first, and with no page cache.
    measures_free_memory: bool = False


def literal(text: object) -> str:
    """For a setting that takes the rest of its line as it is."""
    return str(text).replace("%", "%%")


def quoted(text: object) -> str:
    """For one word of a setting that takes several."""
    word = literal(text)
    if re.fullmatch(r"[\w%+,./:=@-]+", word, re.ASCII):
        return word
    word = word.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda match: f"\\x{ord(match[0]):02x}", word) + '"'


def command(argv: Iterable[object]) -> str:
    """One flag a line."""
    words = [quoted(str(word).replace("$", "$$")) for word in argv]
    return "".join((" \\\n    " if word.startswith("--") else " ") + word for word in words)[1:]


def bind(source: object, target: object) -> str:
    """Quotes keep a colon in a path from dividing it."""
    return f'"{literal(source)}":"{literal(target)}"'


def environment(variables: Mapping[str, object]) -> Settings:
    """Set those that are text. Secrets come in files of their own."""
    plain = sorted((name, value) for name, value in variables.items() if isinstance(value, str))
    return [("Environment", quoted(f"{name}={value}")) for name, value in plain]


def unit_file(sections: Mapping[str, Iterable[tuple[str, object]]]) -> str:
    blocks = [
        "\n".join([f"[{name}]", *(f"{key}={value}" for key, value in settings)])
        for name, settings in sections.items()
    ]
    return HEADING + "\n" + "\n\n".join(blocks) + "\n"


def revision(text: str) -> str:
    """Hash what a unit's program can see."""
    return sha256("\n".join(visible_lines(text)).encode()).hexdigest()


def visible_lines(text: str) -> list[str]:
    """Give the settings of a unit's arguments, variables, files and sandbox."""
    section, visible = "", []
    for line in _lines(text):
        if line.startswith("["):
            section = line
        elif section == "[Service]" and not (_SUPERVISION.match(line) or _CUDA_CACHE.match(line)):
            visible.append(_AGENTS_CLAIM.sub(r"\1", line).replace(_GPU_HANDOVER, DOCKER, 1))
    return visible


def words_of(text: str, setting: str = r"\w+") -> list[str]:
    """Read back the words of each setting whose name matches a pattern."""
    values = (line.partition("=")[2] for line in _lines(text) if re.match(f"({setting})=", line))
    words = (word for value in values for word in re.findall(r'"(?:\\.|[^"\\])*"|[^\s"]+', value))
    return [
        re.sub(r'\\(["\\])|([%$])\2', r"\1\2", w.removeprefix('"').removesuffix('"')) for w in words
    ]


def _lines(text: str) -> list[str]:
    lines = (line.strip() for line in re.sub(r" *\\\n *", " ", text).split("\n"))
    return [line for line in lines if line and line[0] not in "#;"]
