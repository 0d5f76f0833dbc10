"""Recognise the secrets in a recipe, so that none is printed."""

import re

from sparkform.spec import secret_signs

# Takes the place of a secret default, whose value then cannot reach any output.
WITHHELD = "[withheld]"
# A recipe is someone else's, so a mere suspicion is enough: any login in an address, and a run of
# letters and digits that is too long for a word, and not as long as a commit or a digest.
_SUSPECT = re.compile(
    r"(?<=://)[^\s/@]+(?=@)|(?<![^\W_])(?![0-9a-f]{40}\b|(?<=sha256:)[0-9a-f]{64})"
    r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{32,}"
)


def holds_secret(text: str) -> bool:
    return WITHHELD in text or secret_signs.holds_secret(text) or bool(_SUSPECT.search(text))


def masked(text: str) -> str:
    return _SUSPECT.sub(WITHHELD, secret_signs.LOOK.sub(WITHHELD, text))
