"""A fault rule, as a scenario or `fault add` gives it, and the set that is in force."""

import math
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import blake2b
from statistics import NormalDist
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_serializer,
    model_validator,
)

from ..errors import suggest
from ..partitions import PARTITIONS_MAX
from ..values import Duration, Id, format_duration

POINTS = ("before-commit", "after-commit", "after-publish", "after-gateway")
BUCKETS = ("lease", "registry", "snapshots")
# These strike what the broker stores, and no process.
STORAGE_FAULTS = (
    *("trim", "reset", "prune", "unpark", "resolve", "resend"),
    *("fill", "delete", "repartition"),
)
BROKER_FAULTS = ("lose-ack", "lose-leader", "lose-tail")
# These need the model of the broker, the network or the clocks.
SIMULATED_FAULTS = ("silence", "skew", *BROKER_FAULTS)
ACKS_LOST_MAX = 1000

_MATCHING = {"on", "saga", "probability", "times"}
_ON_MESSAGES = _MATCHING | {"at", "for"}
# A wait is given either as `by`, with any `jitter`, or as `p50` and `p99`.
_WAITING = {"by", "jitter", "p50", "p99"}
# For each fault: its required keys, and its optional keys.
KEYS: dict[str, tuple[set[str], set[str]]] = {
    "delay": ({"on"}, _ON_MESSAGES | _WAITING),
    "hold": ({"on"}, _ON_MESSAGES | {"until", "until_saga"}),
    "drop": ({"on"}, _ON_MESSAGES),
    "duplicate": ({"on"}, _ON_MESSAGES | {"copies", "by", "ids"}),
    "decline": ({"on"}, _ON_MESSAGES),
    "slow": ({"on"}, _ON_MESSAGES | _WAITING),
    "contradict": ({"on"}, _ON_MESSAGES | {"by"}),
    "raise": ({"on"}, _ON_MESSAGES),
    "hang": ({"on"}, _ON_MESSAGES | {"by"}),
    "crash": ({"process"}, _MATCHING | {"point", "at", "for"}),
    "pause": ({"process"}, _MATCHING | {"point", "at", "for"}),
    "partition": ({"process"}, {"at", "for"}),
    "wipe": ({"process"}, {"type", "at", "for"}),
    "restore": ({"process", "by"}, {"at", "for"}),
    "fail-disk": ({"process"}, {"probability", "at", "for"}),
    "deploy": (set(), {"at"}),
    "silence": ({"process"}, {"at", "for"}),
    "skew": ({"process", "by"}, {"at", "for"}),
    "lose-ack": (set(), {"times", "at"}),
    "lose-leader": (set(), {"at", "for"}),
    "lose-tail": ({"by"}, {"at", "for"}),
    "prune": (set(), {"type", "at"}),
    "unpark": (set(), {"type", "at"}),
    "resolve": (set(), {"at"}),
    "resend": (set(), {"at"}),
    "trim": (set(), {"type", "at"}),
    "reset": (set(), {"type", "back", "at"}),
    "fill": ({"stream"}, {"at", "for"}),
    "delete": ({"bucket"}, {"type", "at"}),
    "repartition": ({"partitions"}, {"on", "at"}),
}
ALL_KEYS = {"do"}.union(*(needs | takes for needs, takes in KEYS.values()))


def _parse_probability(value: object) -> float:
    text = str(value).strip()
    with suppress(ValueError):
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= share <= 1:
            return share
    raise ValueError(f'{value!r} is not a probability: write it from 0 to 1, as 0.2 or "20%"')


def _check_wait(do: str, given: set[str]) -> None:
    if not given & {"by", "p50", "p99"}:
        raise ValueError(f"{do} needs `by`, or `p50` and `p99`")
    if given & {"p50", "p99"} and (fixed := given & {"by", "jitter"}):
        raise ValueError(f"{do} takes `{min(fixed)}` or `p50` and `p99`, not both")
    if given in ({"p50"}, {"p99"}):
        raise ValueError("`p50` and `p99` go together")


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    do: str
    # A message type or a glob. For `repartition` it is a saga type, and by default all of them.
    on: str | None = None
    saga: str | None = None
    probability: Annotated[float, BeforeValidator(_parse_probability)] = 1.0
    times: int | None = Field(default=None, ge=1)
    by: Duration = 0.0
    jitter: Duration = 0.0
    # The median and the 99th percentile of a wait with a long tail.
    p50: Duration | None = Field(default=None, gt=0)
    p99: Duration | None = None
    until: str | None = None
    # The saga whose `until` event releases the message. By default it is the message's own saga.
    until_saga: Id | None = None
    copies: int = Field(default=1, ge=1, le=100)
    ids: Literal["new", "same"] = "new"
    process: str | None = None
    point: str | None = None
    # A saga type; by default the lab's first.
    type: str | None = None
    # How many records a reset goes back; by default as far as it can.
    back: int | None = Field(default=None, ge=1, le=10**18)
    # A saga type for its log, or a participant for its queue of commands.
    stream: str | None = None
    bucket: str | None = None
    partitions: int | None = Field(default=None, ge=1, le=PARTITIONS_MAX)
    at: Duration = 0.0
    lasts: Duration | None = Field(default=None, alias="for")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        keys = {
            key.lower(): value.strip() if isinstance(value, str) else value
            for key, value in given.items()
        }
        if len(keys) < len(given):
            raise ValueError("a key is given twice, in different case")
        for key in (key for key, value in keys.items() if isinstance(value, bool)):
            raise ValueError(f"{key} cannot be true or false")
        for key in keys.keys() - ALL_KEYS:
            raise ValueError(f"unknown key {key!r}; {suggest(key, ALL_KEYS)}")
        for key in {"do", "point", "process", "type", "stream", "bucket"} & keys.keys():
            keys[key] = str(keys[key]).lower()
        if (do := keys.get("do", "")) not in KEYS:
            raise ValueError(f"`do` must name a fault, not {do!r}; {suggest(do, KEYS)}")
        needs, takes = KEYS[do]
        if missing := needs - keys.keys():
            raise ValueError(f"{do} needs {' and '.join(f'`{key}`' for key in sorted(missing))}")
        for key in keys.keys() - needs - takes - {"do"}:
            raise ValueError(f"{do} takes no `{key}`; it takes {', '.join(sorted(needs | takes))}")
        if takes >= _WAITING:
            _check_wait(do, _WAITING & keys.keys())
        return keys

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.p50 is not None and self.p99 is not None and self.p99 < self.p50:
            p50, p99 = format_duration(self.p50), format_duration(self.p99)
            raise ValueError(f"`p99` ({p99}) cannot be shorter than `p50` ({p50})")
        if self.has_window and self.lasts == 0:
            raise ValueError("`for` is zero, so it could never fire")
        if self.until_saga and not self.until:
            raise ValueError("`until_saga` needs `until`")
        if self.point and self.point not in POINTS:
            raise ValueError(f"unknown point {self.point!r}; {suggest(self.point, POINTS)}")
        if self.bucket is not None and self.bucket not in BUCKETS:
            raise ValueError(f"unknown bucket {self.bucket!r}; {suggest(self.bucket, BUCKETS)}")
        if self.bucket == "registry" and self.type:
            raise ValueError("all saga types share the registry, so it takes no `type`")
        if self.point and "at" in self.model_fields_set:
            raise ValueError(f"a {self.do} happens at a `point` or `at` a time, not both")
        may_have_point = "point" in KEYS[self.do][1]
        if may_have_point and self.is_timed and (extra := _MATCHING & self.model_fields_set):
            raise ValueError(f"`{min(extra)}` needs a `point`")
        if self.do == "lose-ack" and (self.times or 1) > ACKS_LOST_MAX:
            raise ValueError(f"`times` is at most {ACKS_LOST_MAX:,} for lose-ack")
        if self.do == "restore" and self.by > self.at:
            raise ValueError("the backup is made `by` before `at`, so `by` cannot be the longer")
        return self

    @property
    def is_timed(self) -> bool:
        """Whether the supervisor injects it at a set time. Processes inject the other faults."""
        if self.process:
            return self.point is None
        return self.do in (*STORAGE_FAULTS, *BROKER_FAULTS, "deploy")

    @property
    def fails_reads(self) -> bool:
        return self.do == "fail-disk" and "probability" in self.model_fields_set

    @property
    def has_window(self) -> bool:
        """Whether it is a fault on messages or handlers that `at` or `for` limits in time."""
        is_limited = self.at > 0 or self.lasts is not None
        return is_limited and not (self.is_timed or self.point)

    @property
    def needs_own_broker(self) -> bool:
        """Whether the fault is allowed only on a broker that the lab started itself."""
        return self.process == "broker" or self.do in ("partition", "fill", "delete")

    @property
    def target(self) -> str | None:
        return self.process or self.on or self.stream or self.bucket or self.type

    def matches(self, message_type: str, saga: str) -> bool:
        return fnmatchcase(message_type, self.on or "*") and fnmatchcase(saga, self.saga or "*")

    def wait_s(self, share: float) -> float:
        """The wait that this share of the firings stays below.

        `p50` and `p99` describe a log-normal distribution.
        """
        if self.p50 is None or self.p99 is None:
            return self.by + self.jitter * share
        if share == 0:
            return 0.0
        deviations = NormalDist().inv_cdf
        return self.p50 * math.pow(self.p99 / self.p50, deviations(share) / deviations(0.99))

    def as_table(self) -> dict[str, Any]:
        """The rule as it would be written in a scenario file."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def __str__(self) -> str:
        table = self.as_table()
        first = [key for key in ("process", "on", "stream", "bucket", "type") if key in table][:1]
        lead = [table.pop(key) for key in ("do", *first)]
        return " ".join([*lead, *(f"{key} {value}" for key, value in table.items())])


class Armed(BaseModel):
    """A rule in force."""

    number: int
    rule: Rule
    # When `at` starts to count, in seconds since 1970; None until the lab is ready.
    since: float | None = None
    # Each `fault release` adds one, which frees the messages that the rule holds at that moment.
    releases: int = 0
    # A scenario's `heal_at` has ended it. It stays in the plan for the report.
    healed: bool = False

    @field_serializer("rule")
    def _as_given(self, rule: Rule) -> dict[str, Any]:
        """A key that the rule needs must stay, even where it has its default value."""
        return rule.as_table()

    @cached_property
    def words(self) -> str:
        return str(self.rule)

    def window(self, now: float) -> Literal["not begun", "open", "over"]:
        """Where this moment stands between `at` and `for`. A rule with no window is always open."""
        rule = self.rule
        elapsed_s = 0.0 if self.since is None else max(0.0, now - self.since)
        if not rule.has_window:
            return "open"
        if elapsed_s < rule.at:
            return "not begun"
        return "open" if rule.lasts is None or elapsed_s < rule.at + rule.lasts else "over"


class FaultPlan(BaseModel):
    seed: int = 0
    rules: list[Armed] = []
    numbers_used: int = 0
    # While a rule is in force, what is addressed to one of these subjects goes to the other.
    detours: dict[str, str] = {}
    # The processes whose writes fail at present.
    failing_disks: list[str] = []
    # The coordinators whose reads may fail at present, each with its probability.
    failing_reads: list[tuple[str, float]] = []
    # A coordinator that starts now raises the version of each saga class by so much.
    versions_raised: int = 0

    def in_force(self) -> dict[int, Armed]:
        return {armed.number: armed for armed in self.rules if not armed.healed}

    def chance(self, armed: Armed, *occasion: object) -> float:
        """A number from 0 to 1 that depends on the seed, the rule and the occasion, but not on
        timing.

        The rule is identified by its text, so removing one rule from a scenario does not change
        when the others fire.
        """
        text = repr((self.seed, armed.words, *occasion)).encode()
        return int.from_bytes(blake2b(text, digest_size=6).digest()) / 2**48
