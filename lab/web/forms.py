"""A form as it was posted, and the question that must be answered before it is acted on."""

from collections.abc import Callable
from typing import TypeVar

from ...shared.errors import SagalabError, parsed
from ...shared.values import Json
from ...shared.wire.envelope import fingerprint
from ..operating.previews import Preview

T = TypeVar("T")

_YES, _NO = ("on", "yes", "true", "1"), ("off", "no", "false", "0")


class AskFirst(Exception):
    def __init__(self, answer: Json) -> None:
        self.answer = answer


class Form:
    def __init__(self, fields: dict[str, str]) -> None:
        self.fields = {key: value.strip() for key, value in fields.items() if value.strip()}
        self.is_confirmed = self.fields.pop("confirmed", None) == "yes"
        # The fingerprint of the preview that the operator has agreed to.
        self.previewed = self.fields.pop("previewed", None)
        self.reason = self.fields.pop("reason", "")

    def __getitem__(self, key: str) -> str:
        if key not in self.fields:
            raise SagalabError(f"{key} must be given")
        return self.fields[key]

    def parsed(self, key: str, parse: Callable[[str], T]) -> T:
        return parsed(key, parse, self[key])

    def number(self, key: str) -> int:
        if not (self[key].isdecimal() and len(self[key]) < 19):
            raise SagalabError(f"{key}: {self[key]!r} is not a whole number of up to 18 digits")
        return int(self[key])

    def flag(self, key: str) -> bool:
        """A ticked box sends "on". A person who types the address may mean the opposite."""
        word = self.fields.get(key, "off").lower()
        if word not in (*_YES, *_NO):
            raise SagalabError(f"{key}: {self[key]!r} is neither on nor off")
        return word in _YES

    def numbers(self) -> list[int]:
        """The one in `number`, or none, which stands for all."""
        return [self.number("number")] if "number" in self.fields else []

    @property
    def needs_preview(self) -> bool:
        """A program may confirm without having asked. A page always names what it has shown."""
        return not self.is_confirmed or self.previewed is not None

    def is_outdated(self, question: str, terms: object) -> bool:
        return self.previewed not in (None, _fingerprint(question, terms))

    def ask_first(
        self, question: str, preview: Preview, *, why: bool = False, terms: object = None
    ) -> None:
        """Returns only if the operator has agreed to this very preview.

        `terms` are what must not have changed since. By default that is all of the preview.
        """
        terms = preview._asdict() if terms is None else terms
        is_outdated = self.is_outdated(question, terms)
        if is_outdated or not self.is_confirmed:
            asked = {"question": question, **preview._asdict(), "why": why, "changed": is_outdated}
            raise AskFirst(asked | {"previewed": _fingerprint(question, terms)})


def _fingerprint(question: str, terms: object) -> str:
    return fingerprint({"question": question, "terms": terms})
