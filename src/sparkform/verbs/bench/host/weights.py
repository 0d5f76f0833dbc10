"""How much of a safetensors model is read for each token, from the files' headers."""

import json
import re
from pathlib import Path

from sparkform.agent.protocol import Query

_NOT_FOR_TEXT = re.compile(r"vision|visual|audio|multi_modal|mtp\.|embed_tokens_per_layer")
_MAX_HEADER = 100 * 2**20


class ReadDenseBytes(Query[int | None]):
    """None for a mixture of experts, and for files that cannot be read."""

    folder: str

    def run(self) -> int | None:
        sizes: dict[str, int] = {}
        try:
            for path in Path(self.folder).glob("*.safetensors"):
                with path.open("rb") as file:
                    length = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER)
                    tensors = json.loads(file.read(length))
                spans = ((n, t["data_offsets"]) for n, t in tensors.items() if n != "__metadata__")
                sizes |= {name: end - start for name, (start, end) in spans}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None
        if any("experts" in name or "moe" in name for name in sizes):
            return None
        # Embeddings are only looked up, unless they serve as the output matrix too.
        looked_up = any("lm_head" in name for name in sizes)
        unread = (
            n for n in sizes if _NOT_FOR_TEXT.search(n) or (looked_up and "embed_tokens" in n)
        )
        return sum(sizes.values()) - sum(sizes[name] for name in unread) or None
