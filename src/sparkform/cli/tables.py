"""A plain table that fits the terminal."""

import sys

from tabulate import tabulate

from sparkform.runtime.width import fitted


def table(rows: list[list[str]], headings: list[str]) -> str:
    """A column of dashes is left out. Where the rest are too wide, each row is a paragraph."""
    kept = [index for index in range(len(headings)) if any(row[index] != "-" for row in rows)]
    rows, headings = [[row[i] for i in kept] for row in rows], [headings[i] for i in kept]
    text = tabulate(rows, headings, tablefmt="plain", disable_numparse=True) if rows else ""
    if fitted(text, sys.stdout) == text:
        return text
    named = (zip(headings[1:], row[1:], strict=True) for row in rows)
    cells = (", ".join(f"{name} {cell}" for name, cell in row if cell != "-") for row in named)
    return "\n".join(f"{row[0]}: {rest}" for row, rest in zip(rows, cells, strict=True))
