"""Find the drafters that come with a pinned model."""

from collections.abc import Mapping

from sparkform.lock.gguf_names import by_quant, nearest_quant, quant_of
from sparkform.lock.hub import pin_hub_model, read_config
from sparkform.lock.pins import Drafter, ModelPin
from sparkform.lock.snapshots import LARGEST_JSON, as_object
from sparkform.spec import Hub, Model

Offered = Mapping[str, str | None]
MTP: Drafter = "draft-mtp"
# docs/tuning.md gives the evidence for this order.
PREFERENCE: tuple[Drafter, ...] = "draft-dflash", MTP, "draft-dspark", "draft-eagle3"
_HEAD_KEYS = "num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules"


def drafters_of(model: Model, pin: ModelPin, hub: Hub) -> dict[str, str | None]:
    """Give each kind's file, or None for a head inside the model. The best is first."""
    if not pin.files[0].name.lower().endswith(".gguf") and not pin.shape:
        return {MTP: None} if _has_head(_config(model, pin, hub)) else {}
    names = pin.passed_over
    if model.repo and not names:
        # The first release's pins do not list them.
        names = pin_hub_model(model, "gguf", hub, pin.commit).passed_over
    offered: dict[str, str | None] = {}
    for kind in PREFERENCE:
        if kind == MTP and pin.shape and pin.shape.can_draft(MTP):
            offered[kind] = None
        elif files := by_quant(names, kind):
            offered[kind] = files[nearest_quant(files, quant_of(pin.files[0].name))][0]
    return offered


def beside(model: Model, file: str) -> Model:
    return Model(repo=model.repo, revision=model.revision, files=(file,))


def _config(model: Model, pin: ModelPin, hub: Hub) -> Mapping[str, object]:
    if not any(file.name == "config.json" and file.size <= LARGEST_JSON for file in pin.files):
        return {}
    if model.file:
        return as_object((model.file.path / "config.json").read_bytes())
    return read_config(model, hub, str(pin.commit))


def _has_head(config: Mapping[str, object]) -> bool:
    inner = config.get("text_config")
    return any(map(config.get, _HEAD_KEYS)) or (isinstance(inner, dict) and _has_head(inner))
