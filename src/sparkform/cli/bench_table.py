"""Benchmark results as a table, for a terminal or in Markdown."""

from tabulate import tabulate

from sparkform.agent.system import Json

_HEADINGS = "Host", "Of", "Test", "Measured", "Published", "Ceiling", "Last", "Change"
# Beyond what two runs on one host differ by.
_NOTICEABLE = 0.1


def table(hosts: dict[str, Json], markdown: bool) -> str:
    rows = [_row(name, result) for name, host in hosts.items() for result in host["results"]]
    shown = [index for index in range(len(_HEADINGS)) if any(row[index] for row in rows)]
    text = tabulate(
        [[row[index] for index in shown] for row in rows],
        [_HEADINGS[index] for index in shown],
        tablefmt="github" if markdown else "simple",
        disable_numparse=True,
    )
    remarks = [f"{name}: {remark}" for name, host in hosts.items() for remark in _remarks(host)]
    listed = "\n".join(f"{'- ' if markdown else ''}{remark}" for remark in remarks)
    return "\n\n".join(filter(None, [text if rows else "Nothing was measured.", listed]))


def _row(host: str, result: Json) -> list[str]:
    last, change = result["last"], _change(result)
    return [
        host,
        result["subject"],
        _test(result),
        f"{_figure(result['value'])} {result['unit']}",
        _figure(result["published"]),
        _figure(result["ceiling"]),
        f"{_figure(last['value'])} on {last['date']}" if last else "",
        "" if change is None else f"{change:+.0%}",
    ]


def _test(result: Json) -> str:
    if result["method"] == "tcp":
        return f"TCP on {result['test']}"
    if result["method"] == "api":
        return f"{result['test']} of {result['tokens']}"
    if result["method"] in ("users", "turns", "drafts"):
        return str(result["test"])
    kind = "pp" if result["test"] == "prompt" else "tg"
    return f"{kind}{result['tokens']}" + (f" @ d{result['depth']}" if result["depth"] else "")


def _remarks(host: Json) -> list[str]:
    remarks = [f"failed: {error}" for error in host["errors"]]
    remarks += [f"warning: {warning}" for warning in host["warnings"]]
    for result in host["results"]:
        loss = (_change(result) or 0) * {"ms": 1, "%": 0}.get(result["unit"], -1)
        if loss > _NOTICEABLE:
            changed = ", ".join(result["last"]["changed"])
            since = f"; since then: {changed}" if changed else ""
            remarks.append(f"{result['subject']} is slower than on {result['last']['date']}{since}")
    return [*dict.fromkeys(remarks), *host["notes"]]


def _change(result: Json) -> float | None:
    last = result["last"]
    return float(result["value"] / last["value"] - 1) if last and last["value"] else None


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}" if value >= 1000 else f"{value:.1f}"
