"""A secret is named in the YAML and read only at the moment it is needed."""

import os
import re
from collections.abc import Iterator
from typing import ClassVar, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from sparkform.spec.problems import Invalid, KeyPath
from sparkform.spec.scalars import ControllerPath, Section, check_text


class Secret(Section):
    FORMS: ClassVar[str] = "write {env: NAME} or {file: PATH}"
    env: str | None = Field(default=None, description="The name of a variable on the controller")
    file: ControllerPath | None = Field(default=None, description="A file on the controller")

    @model_validator(mode="before")
    @classmethod
    def _never_inline(cls, value: object) -> object:
        if isinstance(value, Secret):
            return {key: source for key, source in vars(value).items() if source}
        # An unknown key is not named, since it may be the secret.
        if not isinstance(value, dict) or not value.keys() <= cls.model_fields.keys():
            raise Invalid("a secret must not be written in the YAML", cls.FORMS)
        return value

    @field_validator("env")
    @classmethod
    def _names_a_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            fix = "write the name alone, like MY_KEY, with no `$` and not its value"
            raise Invalid("expected the name of an environment variable", fix)
        return name

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in vars(self).values()) != 1:
            raise Invalid("a secret has one source", self.FORMS)
        return self

    def __str__(self) -> str:
        return self.file.written if self.file else f"${self.env}"

    def reveal(self) -> str | None:
        """The value, or None if it is unset. Empty counts as unset: CI systems blank secrets."""
        if self.file is None:
            return check_text(os.environ.get(str(self.env), "").rstrip("\r\n")) or None
        try:
            return check_text(self.file.path.read_text("utf-8-sig").rstrip("\n")) or None
        except FileNotFoundError:
            return None
        except UnicodeError:
            raise Invalid(f"{self} is not UTF-8 text", "save it as UTF-8") from None
        except OSError as error:
            raise Invalid(f"{self} cannot be read: {error.strerror}", "check the file") from None

    @property
    def is_blank(self) -> bool:
        """Whether its variable or its file is there, and holds nothing."""
        is_there = self.file.path.is_file() if self.file else str(self.env) in os.environ
        return is_there and not (self.reveal() or "").strip()

    def reveal_token(self) -> str | None:
        """The value as one word that fits in an HTTP header."""
        token = (self.reveal() or "").strip()
        # llama-server reads a leading # as a comment, and then asks for no key at all.
        if token.startswith("#") or not all("!" <= letter <= "~" for letter in token):
            cause = f"the value of {self} is not a usable key"
            raise Invalid(cause, "use one word of printable ASCII that does not start with #")
        return token or None


def secrets_in(value: object, at: KeyPath = ()) -> Iterator[tuple[KeyPath, Secret]]:
    """Each secret anywhere in a section, with the keys that lead to it."""
    if isinstance(value, Secret):
        yield at, value
    elif isinstance(value, BaseModel | dict):
        for key, inner in (value if isinstance(value, dict) else vars(value)).items():
            yield from secrets_in(inner, (*at, key))
