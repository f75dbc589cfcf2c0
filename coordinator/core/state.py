"""A saga as it is stored: its instance, and named parts that are written one by one.

Each part is a piece of JSON, such as the fields of the saga's class, one call, or one message. A
record stores only the parts that it has changed, so its cost does not grow with the saga. The
changes of a saga's records, applied in order, give the saga as it was after any of them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from .instance import Instance

if TYPE_CHECKING:
    from .engine import Engine

T = TypeVar("T")

# By name, each part's new text, or None where the part is gone.
Changes = dict[str, str | None]

# The part with the fields of the class that the user writes.
FIELDS = "fields"
# The part with its labels, which only its start writes.
LABELS = "labels"
# The names of finished rounds' parts begin with this, and so sort after all others.
EARLIER = "~"
# A test or a replay makes a new engine for each record of a saga with fewer parts than this, and so
# notices a function that does not repeat its calls. For a larger saga that would take too long.
REREAD_PARTS_MAX = 50


class PartKind(Generic[T]):
    """Reads and writes the parts of one kind. Their names are the kind's, a space and a key."""

    def __init__(self, name: str, plain_type: type[T], *, has_keys: bool = True) -> None:
        self.prefix = f"{name} " if has_keys else name
        adapter = TypeAdapter(plain_type)
        self._validator, self._serializer = adapter.validator, adapter.serializer

    def read(self, text: str) -> T:
        value: T = self._validator.validate_json(text)
        return value

    def write(self, value: T) -> str:
        return self._serializer.to_json(value, exclude_defaults=True).decode()

    def get(self, parts: Mapping[str, str], key: str = "") -> T | None:
        text = parts.get(self.prefix + key)
        return None if text is None else self.read(text)

    def all_in(self, parts: Mapping[str, str]) -> Iterator[tuple[str, T]]:
        for name, text in parts.items():
            if name.startswith(self.prefix):
                yield name.removeprefix(self.prefix), self.read(text)

    def put(self, changes: Changes, key: str, value: T | None) -> None:
        changes[self.prefix + key] = None if value is None else self.write(value)


class Arming(NamedTuple):
    # The multiple of the deadline's declared duration, or seconds if it has a key.
    times: float
    # A firing names this number, so that one of an earlier arming is known to be stale.
    number: int
    # It waits for a moment, and so counts from its record's time however late that is handled.
    is_until: bool = False


# A deadline with a key. A workflow can have thousands, so they are not in its instance.
TIMERS = PartKind("deadline", Arming)


@dataclass(slots=True)
class SagaState:
    # None until a record has been handled.
    instance: Instance | None = None
    parts: dict[str, str] = field(default_factory=dict)
    # The parts of finished rounds. They pile up, so a store loads only those that a record names.
    earlier: dict[str, str] = field(default_factory=dict)
    # The parts as objects, with a workflow's suspended function. It can be dropped at any time,
    # since a new one that is made from the parts decides the same.
    engine: "Engine | None" = field(default=None, compare=False, repr=False)
    # Of all its parts together.
    length: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.length = sum(map(len, self.parts.values()))

    @property
    def has_started(self) -> bool:
        """False also if its start was skipped or fenced, and once it is pruned."""
        return FIELDS in self.parts

    def copy(self) -> "SagaState":
        return SagaState(self.instance, dict(self.parts), dict(self.earlier))

    def apply(self, instance: Instance | None, changes: Mapping[str, str | None]) -> None:
        self.instance = instance
        for name, text in changes.items():
            parts = self.earlier if name.startswith(EARLIER) else self.parts
            self.length += len(text or "") - len(parts.get(name, "")) if parts is self.parts else 0
            if text is None:
                parts.pop(name, None)
            else:
                parts[name] = text

    def differs(self, name: str, text: str | None) -> bool:
        return text != self.parts.get(name) or name.startswith(EARLIER)

    def arming_of(self, deadline: str) -> Arming | None:
        instance = self.instance
        if instance and deadline in instance.deadlines:
            return Arming(instance.deadlines[deadline], instance.armings[deadline])
        return TIMERS.get(self.parts, deadline)

    def deadlines(self) -> dict[str, Arming]:
        """All that are armed."""
        armed = dict(TIMERS.all_in(self.parts))
        if instance := self.instance:
            armed |= {
                name: Arming(t, instance.armings[name]) for name, t in instance.deadlines.items()
            }
        return armed


def changes_text(changes: Mapping[str, str | None]) -> str:
    """One JSON object. The fields are a string in it, since they may hold what is not JSON's."""
    members = (
        f"{to_json(name).decode()}:{to_json(text).decode() if name == FIELDS else text or 'null'}"
        for name, text in changes.items()
    )
    return f"{{{','.join(members)}}}"


def changes_in(text: str | None) -> Changes:
    return {
        name: value if value is None or name == FIELDS else to_json(value).decode()
        for name, value in from_json(text or "{}").items()
    }
