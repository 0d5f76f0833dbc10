"""A key that a client shows. A gateway needs only its hash, which is safe to commit."""

import re
import secrets
from hashlib import sha256

from pydantic import Field, field_validator

from sparkform.spec.problems import Invalid
from sparkform.spec.secret import Secret


def new_key() -> str:
    return f"sk-{secrets.token_urlsafe(32)}"


def hash_of(key: str) -> str:
    return sha256(key.encode(errors="replace")).hexdigest()


class Key(Secret):
    FORMS = "write {sha256: HASH}, as `sparkform key NAME` prints it, {env: NAME} or {file: PATH}"
    sha256: str | None = Field(default=None, description="Its hash, from `sparkform key NAME`")

    @field_validator("sha256")
    @classmethod
    def _is_a_hash(cls, text: str | None) -> str | None:
        # The text is not shown, since it may be the key itself.
        fix = "write the hash that `sparkform key NAME` prints, and not the key"
        if text is not None and not re.fullmatch(r"[0-9a-f]{64}", text := text.strip().lower()):
            raise Invalid("expected 64 hex digits", fix)
        if text in (hash_of(""), hash_of("\n")):
            raise Invalid("is the hash of an empty key", fix)
        return text

    def __str__(self) -> str:
        return "its hash" if self.sha256 else super().__str__()

    def reveal(self) -> str | None:
        return None if self.sha256 else super().reveal()


def digest_of(key: Secret) -> str | None:
    """Give its hash, or None for a secret that is unset."""
    if isinstance(key, Key) and key.sha256:
        return key.sha256
    return (token := key.reveal_token()) and hash_of(token)
