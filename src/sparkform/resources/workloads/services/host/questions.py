"""Tell a model that makes sense from one that gives noise, whatever its language or training."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from sparkform.agent.protocol import Data
from sparkform.agent.system import Json

# Posts a body to a path, and gives the reply.
Post = Callable[[str, Json], Any]

# The second is much the longer, so that a template which drops them shows in the token counts.
_FACTS = {
    "What is the capital of France?": "paris",
    "Which large city is the capital of Japan today? Please give only the name of it.": "tokyo",
}
_LENGTH_GAP = 5
# Any model that works continues a pattern, one with no knowledge of English or of chat too.
_PATTERNS = (
    ("river", "stone", "apple", "cloud", "tiger"),
    ("38", "71", "25", "94", "60"),
    ("K", "X", "D", "Q", "M"),
)
_SHORT_TOKENS, _THINKING_TOKENS = 16, 200
_TOPICS = {
    "What is the capital of France?": "Paris is the capital and the largest city of France.",
    "What do honey bees eat?": "Honey bees eat nectar and pollen, which they collect from flowers.",
    "Who wrote the play Hamlet?": "William Shakespeare wrote the play Hamlet in about 1600.",
}
IGNORES_THE_QUESTION = "its chat template drops the user's message"


class Answer(Data):
    text: str
    # What a reasoning model wrote before it.
    thought: str
    prompt_tokens: int
    is_cut_short: bool


def chat(post: Post, question: str, tokens: int) -> Answer:
    body = {"messages": [{"role": "user", "content": question}], "max_tokens": tokens}
    reply = post("/v1/chat/completions", body | {"temperature": 0})
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    message = choice["message"]
    thought = message.get("reasoning_content") or message.get("reasoning") or ""
    is_cut_short = choice.get("finish_reason") == "length"
    return Answer(
        message.get("content") or "", thought, usage.get("prompt_tokens", 0), is_cut_short
    )


def doubt_about_chat(post: Post) -> str | None:
    """Most models pass with two short answers. The others get two more chances."""
    short, long = answers = [chat(post, question, _SHORT_TOKENS) for question in _FACTS]
    if _knows_the_facts(answers):
        return None
    if short.prompt_tokens and abs(long.prompt_tokens - short.prompt_tokens) < _LENGTH_GAP:
        return IGNORES_THE_QUESTION
    has_spoken = any((answer.text + answer.thought).strip() for answer in answers)
    if has_spoken and _continues_patterns(post):
        return None
    if _knows_the_facts(chat(post, question, _THINKING_TOKENS) for question in _FACTS):
        return None
    said = (short.text or short.thought)[:60]
    return f"its answers are noise: asked for the capital of France, it said {said!r}"


def doubt_about_embeddings(post: Post) -> str | None:
    def embed(text: str) -> list[float]:
        vector = list(map(float, post("/v1/embeddings", {"input": text})["data"][0]["embedding"]))
        return [value / math.hypot(*vector) for value in vector] if any(vector) else vector

    answers = [embed(text) for text in _TOPICS.values()]
    # With a word added, each must still be nearest to itself, by more than rounding could make it.
    nearness = [
        [sum(a * b for a, b in zip(reworded, other, strict=True)) for other in answers]
        for reworded in [embed(f"Indeed, {text}") for text in _TOPICS.values()]
    ]
    return None if _prefers_its_own(nearness, 1e-4) else "its embeddings do not tell texts apart"


def doubt_about_ranking(post: Post) -> str | None:
    def scores(query: str) -> list[float]:
        results = post("/v1/rerank", {"query": query, "documents": [*_TOPICS.values()]})["results"]
        return [float(r["relevance_score"]) for r in sorted(results, key=lambda r: r["index"])]

    is_sound = _prefers_its_own([scores(query) for query in _TOPICS], 0)
    return None if is_sound else "its ranking does not prefer the relevant text"


DOUBT_ABOUT = {
    "chat": doubt_about_chat,
    "embed": doubt_about_embeddings,
    "rerank": doubt_about_ranking,
}


def _knows_the_facts(answers: Iterable[Answer]) -> bool:
    pairs = zip(_FACTS.values(), answers, strict=True)
    return all(fact in f"{answer.thought} {answer.text}".lower() for fact, answer in pairs)


def _continues_patterns(post: Post) -> bool:
    def continues(words: tuple[str, ...]) -> bool:
        body = {"prompt": " ".join(words * 4 + words[:2]), "max_tokens": _SHORT_TOKENS}
        text = post("/v1/completions", body | {"temperature": 0})["choices"][0]["text"]
        return bool("".join(text.split()).startswith("".join(words[2:])))

    try:
        return sum(map(continues, _PATTERNS)) >= 2
    except LookupError:
        # It has no such route.
        return False


def _prefers_its_own(scores: list[list[float]], margin: float) -> bool:
    return all(
        row[own] > score + margin
        for own, row in enumerate(scores)
        for other, score in enumerate(row)
        if other != own
    )
