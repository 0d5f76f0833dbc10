"""Pin the drafter of each service that has `draft: auto`."""

from sparkform.engines import ENGINES
from sparkform.lock.drafters import drafters_of
from sparkform.lock.hub import pin_hub_model
from sparkform.lock.pins import DraftsPin, Lock, ModelPin, model_key
from sparkform.lock.resolve import MISSING
from sparkform.spec import Fleet, Hub, Service
from sparkform.spec.problems import Findings, Invalid


def pin_drafts(fleet: Fleet, lock: Lock, stored: Lock, locked: bool) -> Lock:
    """A drafter moves only with its model."""
    drafts, models, findings = dict[str, DraftsPin](), dict(lock.models), Findings()

    def pin(service: Service, hub: Hub, may_ask: bool) -> None:
        engine, model = ENGINES[service.engine], service.model
        key, weights = _key(service), lock.model(model, engine.part(service, "model"))
        assert weights
        found = drafts.get(key) or stored.drafts.get(key)
        if not found or found.of != _content(weights):
            if not may_ask:
                raise MISSING
            found = DraftsPin(of=_content(weights), offered=drafters_of(model, weights, hub))
        draft = engine.with_drafter(service, drafts.setdefault(key, found).offered).draft
        if draft and str(draft) not in models:
            kept = stored.models.get(str(draft))
            if not kept or kept.commit != weights.commit:
                if not may_ask:
                    raise MISSING
                kept = pin_hub_model(draft, "gguf", hub, weights.commit)
            models[str(draft)] = kept

    for host_name, host in fleet.hosts.items():
        for name, service in host.services.items():
            if not service.has_auto_draft or service.model.path:
                continue
            if service.enabled or _key(service) in stored.drafts:
                try:
                    pin(service, host.hub, may_ask=service.enabled and not locked)
                except Invalid as error:
                    if service.enabled:
                        at = "hosts", host_name, "services", name, "draft"
                        findings.add(fleet.problem(error, *at))
    findings.refuse()
    sections = {"drafts": dict(sorted(drafts.items())), "models": dict(sorted(models.items()))}
    return lock.model_copy(update=sections)


def with_its_drafter(service: Service, lock: Lock) -> Service:
    found = lock.drafts.get(_key(service))
    return ENGINES[service.engine].with_drafter(service, found.offered if found else {})


def _key(service: Service) -> str:
    return model_key(service.model, ENGINES[service.engine].part(service, "model"))


def _content(pin: ModelPin) -> str:
    return pin.commit or pin.files[0].digest
