"""Draw the fleet: a line for each host, and under it one for each workload. Pure."""

from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from sparkform.fleet.workload import Workload
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.load import Load
from sparkform.resources.workloads.kind import kind_of
from sparkform.spec.scalars import GIB
from sparkform.verbs.live.facts import Reading
from sparkform.verbs.live.history import KEPT, History, generated_tokens, read_tokens
from sparkform.verbs.status.workloads import shown

_BARS = "▁▂▃▄▅▆▇█"
_COLOURS = {"running": "green", "loading": "yellow", "waiting": "yellow"}
_COLOURS |= dict.fromkeys(("failed", "hung", "stopped", "absent"), "bold red")
# Each figure's heading and width. The name and the history share what is left.
_FIGURES = {"busy+wait": 9, "read/s": 6, "write/s": 7, "cached": 6, "GiB/claim": 10}
_STATE_WIDTH, _LONGEST_NAME = 8, 22


def fleet_view(histories: Iterable[History], width: int) -> RenderableType:
    hosts = [(one, _workloads(one)) for one in histories]
    room = width - _STATE_WIDTH - sum(_FIGURES.values()) - len(_FIGURES) - 2
    names = (len(workload.label) + 2 for _, some in hosts for workload in some)
    name_width = max(min(max(names, default=0), _LONGEST_NAME, room - 8), 6)
    steps = max(min(room - name_width, KEPT - 1), 1)
    parts: list[RenderableType] = []
    for history, workloads in hosts:
        parts.append(_host(history, width))
        if workloads:
            table = _table(name_width, steps)
            for workload in workloads:
                table.add_row(*_row(history, workload, steps))
            parts.append(table)
        parts.append("")
    legend = "Requests busy and waiting; tokens read and written a second. Ctrl-C ends."
    return Group(*parts, Text(legend, "dim"))


def _workloads(history: History) -> list[Workload]:
    is_current = history.readings and not history.loss
    return shown(history.node, history.readings[-1].units) if is_current else []


def _table(name_width: int, steps: int) -> Table:
    table = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False, header_style="dim")
    table.add_column("", width=name_width, no_wrap=True)
    table.add_column("state", width=_STATE_WIDTH, no_wrap=True)
    for heading, width in _FIGURES.items():
        table.add_column(heading, width=width, justify="right", no_wrap=True)
    table.add_column("written", width=steps, no_wrap=True, style="cyan")
    return table


def _host(history: History, width: int) -> Text:
    line = Text.assemble((history.node.name, "bold"), " ", no_wrap=True, overflow="ellipsis")
    if history.loss or not history.readings:
        return line.append(history.loss or "reading it", "red" if history.loss else "dim")
    last = history.readings[-1]
    used = last.total - last.available
    figures = f" {used / GIB:.1f}/{last.total / GIB:.0f} GiB  {_gpu(last)}"
    figures += f"{last.disk_free / GIB:.0f} GiB of disk free"
    length = max(min(width - len(line) - len(figures), 30), 5)
    filled = round(length * used / last.total)
    line.append("█" * filled, "red" if used > 0.9 * last.total else "green")
    return line.append("░" * (length - filled), "dim").append(figures)


def _gpu(reading: Reading) -> str:
    return "" if reading.celsius is None else f"{reading.megahertz} MHz  {reading.celsius} °C  "


def _row(history: History, workload: Workload, steps: int) -> list[Text]:
    last, unit = history.readings[-1], workload.unit
    state, load = kind_of(workload).activity(workload, last.units), last.loads.get(unit, Load())
    rates = (history.rate(unit, counter) for counter in (read_tokens, generated_tokens))
    cells = [
        "" if load.running is None else f"{load.running:.0f}+{load.waiting or 0:.0f}",
        *("" if rate is None else f"{rate:.0f}" for rate in rates),
        "" if load.cached_share is None else f"{load.cached_share:.0%}",
        _memory(unit, load, last.units) if unit in last.loads else "",
        "" if load.generated is None else _bars(history.rates(unit, generated_tokens)[-steps:]),
    ]
    return [Text(f"  {workload.label}"), Text(state, _COLOURS.get(state, "dim")), *map(Text, cells)]


def _memory(unit: str, load: Load, units: UnitFacts) -> str:
    version = units.records[unit].latest if unit in units.records else None
    return f"{load.memory / GIB:.1f}/{version.claim / GIB:.1f}" if version else ""


def _bars(rates: list[float]) -> str:
    top = max(rates, default=0) or 1
    return "".join(_BARS[round(rate / top * (len(_BARS) - 1))] for rate in rates)
