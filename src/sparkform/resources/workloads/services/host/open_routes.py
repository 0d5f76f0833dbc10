"""Find the routes on which a server would run its model for a caller with no key."""

from sparkform.agent.network import request
from sparkform.agent.protocol import Query
from sparkform.agent.system import Failure

_ROUTES = (
    # Of OpenAI, Anthropic and Cohere, which most servers copy.
    "/v1/chat/completions /v1/completions /v1/embeddings /v1/responses /v1/audio/transcriptions "
    "/v1/audio/translations /v1/audio/speech /v1/images/generations /v1/images/edits "
    "/v1/messages /v1/rerank /v2/rerank /v2/embed "
    # vLLM's own.
    "/invocations /pooling /classify /score /v1/score /rerank /generative_scoring "
    "/inference/v1/generate /cohere/v2/chat "
    # llama.cpp's own.
    "/completion /completions /chat/completions /responses /infill /embedding /embeddings "
    "/reranking "
    # Of SGLang, TGI and Ollama.
    "/generate /encode /vertex_generate /generate_stream /api/chat /api/generate /api/embed"
)


class FindOpenRoutes(Query[list[str]]):
    """Each request lacks a prompt, so an open route complains, and runs nothing."""

    port: int
    address: str = "127.0.0.1"

    def run(self) -> list[str]:
        def status(route: str, key: str | None = None) -> int:
            return request(self.port, route, {"model": None}, key, address=self.address)[0]

        # A server that has no such route may say so in a way of its own.
        if not (absent := status("/no-such-route")):
            raise Failure(f"nothing answers at {self.address}:{self.port}")
        closed = 401, 403, 404, 405, absent
        keys = None, "not-the-key"
        return [r for r in _ROUTES.split() if any(status(r, key) not in closed for key in keys)]
