from sparkform.fleet.node import Member
from sparkform.roles.models import models
from sparkform.runtime.operation import refuse_now
from sparkform.runtime.role import role
from sparkform.runtime.run import current_node, current_run
from sparkform.spec.problems import Invalid
from sparkform.verbs.tuning.desired import with_drafters
from sparkform.verbs.tuning.operations import TuneOptions, race_settings
from sparkform.verbs.tuning.prompts import prompts_named


@role("Tune")
def tune(
    service: str, prompts: str | None, users: int, temperature: float, seconds: int, full: bool
) -> None:
    """Try other settings in the place of one of this host's services. No file here is written."""
    node = current_node()
    current_run().lock_is_due = False
    try:
        head, offered = with_drafters(Member(node, node.name, service))
    except Invalid as error:
        return refuse_now(error)
    models(head.node)
    options = TuneOptions(prompts_named(prompts), users, temperature, seconds, full)
    race_settings(
        "Measure the candidates, and restore the service", head.node, head, offered, options
    )
    return None
