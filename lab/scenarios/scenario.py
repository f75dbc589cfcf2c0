"""Scenario files: what to start, under which faults, and what to expect."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    StrictBool,
    StrictInt,
    StrictStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ...shared.contracts.purchase import Quantity
from ...shared.errors import SagalabError, explain, suggest
from ...shared.faults.rules import Rule
from ...shared.partitions import PARTITIONS_MAX
from ...shared.settings import read_toml
from ...shared.values import Amount, Duration, Id
from ...shared.wire.labels import check_labels

SCENARIO_BYTES_MAX = 1_000_000
SAGAS_MAX = 1_000_000
DIGITS_MAX = 100
NESTING_MAX = 50
_KEYWORDS = ("stores", "audit", "type", "policy", "on_error")
_SWITCHES = ("sync_each_write",)
_SHIPPED = Path(str(files(__package__) / "shipped"))


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = cls.model_fields
        table = {
            key.lower() if key.lower() in known else key: value for key, value in given.items()
        }
        if len(table) < len(given):
            raise ValueError("a key is given twice, in different case")
        if cls.model_config.get("extra") == "forbid":
            for key in table.keys() - known.keys():
                raise ValueError(f"unknown key {key!r}; {suggest(key, known)}")
        for key, value in table.items():
            if isinstance(value, bool) and key not in _SWITCHES:
                raise ValueError(f"{key} cannot be true or false")
            if key in _KEYWORDS and isinstance(value, str) and ":" not in value:
                table[key] = value.strip().lower()
        return table


class Purchases(Table):
    count: int = Field(default=1, ge=0, le=SAGAS_MAX)
    amount: Amount = 2500
    quantity: Quantity = 1
    stock: int | None = Field(default=None, ge=0, le=10**12)
    rate: float | None = Field(default=None, gt=0)


class Start(Table):
    type: str
    data: dict[str, Any] = {}
    labels: Annotated[dict[str, str], BeforeValidator(check_labels)] = {}
    count: int = Field(default=1, ge=0, le=SAGAS_MAX)
    rate: float | None = Field(default=None, gt=0)
    at: Duration = 0.0


class Cancellation(Table):
    saga: Id
    at: Duration = 0.0


class ScheduledMessage(Table):
    """A message for a saga, or for the workflow that has a business key."""

    # An id, or a pattern such as "order-*" for each of the sagas that the scenario starts.
    saga: str | None = None
    key: dict[str, StrictStr | StrictInt] | None = None
    # Needed only if several saga types take the message, and the id does not tell which it is.
    type: str | None = None
    message: str
    data: dict[str, Any] = {}
    message_id: str | None = Field(default=None, min_length=1)
    at: Duration = 0.0
    # From `at` on, it goes this often to each open saga that `saga` matches, children included.
    every: Duration | None = Field(default=None, ge=0.01)

    @model_validator(mode="after")
    def _check_recipient(self) -> Self:
        if (self.saga is None) == (self.key is None):
            raise ValueError('give either `saga`, an id, or `key`, as in { tracking = "1Z9" }')
        return self


class Timing(Table):
    """Any other key is the name of a deadline, or the key of a workflow's call."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Duration] = Field(init=False)

    timeout: Duration | None = None
    inquire_after: Duration | None = Field(default=None, gt=0)
    escalate_after: Duration | None = None
    remind_after: Duration | None = Field(default=None, gt=0)
    backoff_max: Duration | None = Field(default=None, gt=0)
    lease: Duration = Field(default=3.0, gt=0)
    dispatch_timeout: Duration = Field(default=60.0, gt=0)
    retention: Duration | None = Field(default=None, gt=0)
    run_for: Duration = Field(default=60.0, gt=0)
    # Every fault ends at this time, and the run lasts at least until then.
    heal_at: Duration | None = None

    def deadlines(self) -> dict[str, float]:
        others = ("lease", "dispatch_timeout", "retention", "run_for", "heal_at")
        return {name: s for name, s in self if name not in others and s is not None}


class Processes(Table):
    coordinators: int = Field(default=1, ge=1, le=8)
    brokers: int = 1
    # By default the broker syncs if its server can. True refuses a server that cannot.
    sync_each_write: StrictBool | None = None
    # How many partitions each saga type starts with.
    partitions: int = Field(default=1, ge=1, le=PARTITIONS_MAX)
    stores: Literal["shared", "separate"] = "shared"
    # Participants that are programs of their own: the command line of each, by name.
    external: dict[str, Annotated[list[str], Field(min_length=1)]] = {}

    @field_validator("brokers")
    @classmethod
    def _check_brokers(cls, count: int) -> int:
        if count not in (1, 3):
            raise ValueError(f"write 1, or 3 for a cluster, not {count}")
        return count

    @property
    def has_followers(self) -> bool:
        return self.coordinators > 1 and self.stores == "separate"


class Simulation(Table):
    """The machine on which a simulated run plays."""

    # The mean time that a message takes on a connection, and a piece of blocking work to begin.
    latency: Duration = Field(default=0.0005, gt=0, le=1)
    disk_latency: Duration = Field(default=0.0005, gt=0, le=1)
    # The broker gives the same timestamp to all that it stores within one such tick.
    clock_tick: Duration = Field(default=0.0, le=1)
    # It lowers each of the engine's batch sizes, caches and bounded lists to this many entries.
    limits: int | None = Field(default=None, ge=1)
    # The run ends as at `run_for` once it has lasted this long, with skipped idle time left out.
    busy_for: Duration | None = Field(default=None, gt=0)


class Expect(Table):
    """Any other key is a count of the result."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, NonNegativeInt] = Field(init=False)

    audit: Literal["pass", "fail", "undecided", "not audited"] = "pass"
    # For sagas that end with statuses of their own.
    statuses: dict[str, int] = {}


class Scenario(Table):
    description: str = ""
    seed: int = 0
    policy: str = "careful"
    app: str | None = None
    # The code that a `deploy` rule gives the coordinators.
    next_app: str | None = None
    on_error: Literal["stall", "park"] = "stall"
    options: dict[str, Any] = {}
    purchases: Purchases | None = None
    start: list[Start] = []
    cancel: list[Cancellation] = []
    send: list[ScheduledMessage] = []
    timing: Timing = Timing()
    processes: Processes = Processes()
    simulation: Simulation | None = None
    fault: list[Rule] = []
    expect: Expect = Expect()

    # Where it was read from: its `app` and external programs are looked for beside it.
    _path: Path | None = None
    _name: str = "scenario"

    @field_validator("start", "cancel", "send", "fault", mode="before")
    @classmethod
    def _check_list(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, list):
            raise ValueError(f"write each as a table under [[{info.field_name}]], in two brackets")
        return given

    @field_validator("purchases", "timing", "processes", "simulation", "expect", mode="before")
    @classmethod
    def _check_table(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict | Table | None):
            raise ValueError(f"write it as one table under [{info.field_name}], in single brackets")
        return given

    @property
    def name(self) -> str:
        return self._path.stem if self._path else self._name

    @property
    def label(self) -> str:
        """The prefix that names this scenario in an error message."""
        return f"{self._path}: " if self._path else ""

    @property
    def directory(self) -> Path | None:
        return self._path.resolve().parent if self._path else None

    def effective_purchases(self) -> Purchases:
        """One purchase by default, unless the scenario is about other sagas."""
        return self.purchases or Purchases(count=0 if self.start else 1)

    def choose_syncing(self, flag: bool | None) -> None:
        """A command's flag, if it was given, replaces what the scenario says."""
        if flag is not None:
            self.processes = self.processes.model_copy(update={"sync_each_write": flag})

    def as_table(self) -> dict[str, Any]:
        """The scenario as it would be written in a file."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def with_table(self, table: dict[str, Any]) -> Self:
        """Another scenario, read as if from this one's file."""
        return self.parse(table, self._path, self._name)

    def to_toml(self) -> str:
        return tomli_w.dumps(self.as_table(), multiline_strings=True)

    @classmethod
    def parse(cls, table: dict[str, Any], path: Path | None = None, name: str = "scenario") -> Self:
        try:
            for key, value in table.items():
                check_bounds(f"{path or name}: {key}", value)
            scenario = cls.model_validate(table)
        except ValidationError as error:
            raise SagalabError(f"{path or name}: {explain(error)}") from None
        scenario._path, scenario._name = path, name
        return scenario


def check_bounds(where: str, value: object, depth: int = 0) -> None:
    """Refuse a value that is too large or too deeply nested to print or serialize."""
    if isinstance(value, int) and abs(value) >= 10**DIGITS_MAX:
        raise SagalabError(f"{where}: a number has at most {DIGITS_MAX} digits")
    if isinstance(value, dict | list):
        if depth >= NESTING_MAX:
            raise SagalabError(f"{where}: arrays and tables nest at most {NESTING_MAX} deep")
        for inner in value.values() if isinstance(value, dict) else value:
            check_bounds(where, inner, depth + 1)


def shipped_scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"))}


def find_scenario(name: str) -> Path:
    """A file, or the name of a shipped scenario."""
    shipped = shipped_scenarios()
    if Path(name).is_file():
        return Path(name)
    if name.removesuffix(".toml") in shipped:
        return shipped[name.removesuffix(".toml")]
    raise SagalabError(f"{name!r} is not a file or a shipped scenario; {suggest(name, shipped)}")


def load_scenario(name: str) -> Scenario:
    path = find_scenario(name)
    if (size := path.stat().st_size) > SCENARIO_BYTES_MAX:
        raise SagalabError(f"{path} is {size:,} bytes; the limit for a scenario is 1 MB")
    return Scenario.parse(read_toml(path), path)
