"""pyinfra's command, as a verb orders it. The arguments are the order and the report's path."""

# First, since it patches the interpreter.
from pyinfra_cli.main import main  # type: ignore[import-untyped]  # isort: skip

import json
import os
import sys
from pathlib import Path

from sparkform.agent.protocol import decode, encode
from sparkform.cli.child import Order
from sparkform.cli.exits import BAD_INPUT
from sparkform.cli.select_service import selected
from sparkform.cli.summary import agreed, summary
from sparkform.fleet.prepare import load, nodes_of
from sparkform.lock.pins import Lock
from sparkform.resources.gateway.operations import one_url
from sparkform.resources.workloads.operations import endpoints
from sparkform.runtime.log_filter import log_only_news
from sparkform.runtime.pyinfra_internals import current_state, replace_prompts
from sparkform.runtime.report import report_of
from sparkform.runtime.run import current_run
from sparkform.runtime.width import show
from sparkform.spec import BadInput, find_inventory
from sparkform.spec.load import fleet_folder
from sparkform.spec.problems import Place


def arguments(order: Order) -> list[str]:
    os.environ["SPARKFORM_INVENTORY"] = str(inventory := find_inventory(order.inventory))
    switches = {"VERB": True, "TAKE_OVER": order.take_over, "OVERWRITE": order.overwrite}
    os.environ |= {f"SPARKFORM_{name}": "1" for name, is_on in switches.items() if is_on}
    lists = {"ACCEPT_DATA": order.accept_data, "FORGET": order.forget}
    os.environ |= {f"SPARKFORM_{name}": ",".join(words) for name, words in lists.items() if words}
    cannot_confirm = not order.is_plan and not order.yes and not sys.stdin.isatty()
    nodes = nodes_of(load(inventory), Lock()) if order.limit or cannot_confirm else []
    flags = [f"--limit={node.name}" for node in selected(nodes, order.limit, not order.is_pinned)]
    if cannot_confirm:
        raise BadInput.at(Place(), "there is no terminal to confirm on", "add -y")
    flags += ["--dry", "--json"] if order.is_plan else ["--yes"] if order.yes else []
    flags += ["--diff"] if order.diff else []
    flags += [f"-{'v' * order.verbose}"] if order.verbose else []
    own = fleet_folder(inventory) / "deploy.py"
    deploy = order.deploy or [str(own) if own.exists() else "sparkform.roles.converge"]
    hosts = Path(__file__).with_name("fleet.py" if order.is_pinned else "hosts.py")
    return [*flags, str(hosts), *deploy]


def confirm() -> bool:
    """Show the plan, and ask. One that changes nothing needs no answer."""
    global is_declined
    hosts = report_of(current_run(), is_plan=True).hosts
    if any(host.changes for host in hosts.values() if not host.errors):
        show(*summary(hosts, "no changes"), file=sys.stderr)
        if not agreed("Go ahead?"):
            is_declined = True
    return not is_declined


def write_report(order: Order, path: Path) -> None:
    if (state := current_state()) and state.initialised:
        report = report_of(current_run(), order.is_plan)
        report.endpoints, report.is_declined = endpoints(current_run()), is_declined
        report.gateway = one_url(current_run())
        path.write_text(json.dumps(encode(report)))


is_declined = False
given, report_path = decode(Order, json.loads(sys.argv[1])), Path(sys.argv[2])
try:
    sys.argv[1:] = arguments(given)
except BadInput as error:
    show(str(error), file=sys.stderr)
    sys.exit(BAD_INPUT)
if not given.verbose:
    log_only_news(given.is_plan)
replace_prompts(confirm)
try:
    main()
finally:
    write_report(given, report_path)
