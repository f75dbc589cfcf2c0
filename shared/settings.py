"""A process's settings. A flag overrides the environment, which overrides the file."""

import json
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from .errors import SagalabError, explain, parsed, suggest
from .input_limits import check_limits
from .locks import is_locked
from .partitions import PARTITIONS_MAX
from .privacy import DEFAULT_DIRECTORY
from .values import Duration, Name, format_duration

DEFAULT_FILE = Path("sagalab.toml")
# Two files in a lab's directory: the lock that is held while it is up, and its settings.
LAB_LOCK, LAB_SETTINGS = "lab.lock", "settings.json"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SagalabError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SagalabError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        form = 'text and durations go in straight quotes, as in lease = "3s"'
        raise SagalabError(f"{path} is not valid TOML: {error}; {form}") from None
    except RecursionError:
        raise SagalabError(f"{path} has arrays or tables that are nested too deeply") from None
    except ValueError:  # Python refuses to convert an integer of thousands of digits.
        raise SagalabError(f"{path} has a number with too many digits") from None
    parsed(str(path), check_limits, table)
    return table


class Settings(BaseSettings):
    """Each field is also `SAGALAB_<FIELD>` and a key of sagalab.toml; see docs/settings.md."""

    model_config = SettingsConfigDict(
        env_prefix="SAGALAB_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        validate_default=False,
        extra="forbid",
    )

    dir: Path = DEFAULT_DIRECTORY
    app: str | None = None
    app_dir: Path = Path()
    policy: str = "careful"
    node: Name | None = None

    nats_url: str | None = None
    nats_token: SecretStr | None = None
    nats_creds: Path | None = None
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_handshake_first: bool = False
    namespace: str = Field(default="sagalab", pattern=r"^[a-z][a-z0-9-]{0,39}$")
    replicas: int = Field(default=1, ge=1, le=5)
    stream_bytes_max: int | None = Field(default=None, ge=1024)
    atomic_batches: bool = False

    ordered_inbound: bool = True
    unordered: list[str] = []
    park: list[str] = []
    partitions: dict[str, Annotated[int, Field(ge=1, le=PARTITIONS_MAX)]] = {}
    poll_interval: Duration = Field(default=1.0, gt=0)
    lease: Duration = 15.0
    batch_size: int = Field(default=256, ge=1, le=4096)
    dispatch_timeout: Duration = Field(default=60.0, gt=0)
    create_schema: bool = True
    deadlines: dict[str, Duration] = {}

    database_url: SecretStr | None = None
    call_timeout: Duration = Field(default=30.0, gt=0)
    stop_grace: Duration = 10.0
    options: dict[str, Any] = {}

    # None is for ever.
    retention: Annotated[Duration, Field(gt=0)] | None = None

    trace: bool = True
    span_retention: Duration = Field(default=7 * 86400.0, gt=0)
    faults: Path | None = None

    log_format: Literal["text", "json"] = "text"
    monitor_port: int | None = Field(default=None, ge=0, le=65535)
    monitor_host: str = "127.0.0.1"
    inspector_token: SecretStr | None = Field(default=None, min_length=16)

    @model_validator(mode="after")
    def _check_against_each_other(self) -> Self:
        if self.lease < 2 * self.poll_interval:
            raise ValueError(
                f"lease ({format_duration(self.lease)}) must be at least twice poll_interval "
                f"({format_duration(self.poll_interval)}), or one retry can outlast it"
            )
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("tls_cert and tls_key go together")
        if self.nats_token and self.nats_creds:
            raise ValueError("give nats_token or nats_creds, not both")
        if self.unordered and not self.ordered_inbound:
            raise ValueError("unordered has no effect while ordered_inbound is off for every type")
        return self

    @field_validator("partitions", mode="before")
    @classmethod
    def _for_every_type(cls, value: object) -> object:
        return {"*": value} if isinstance(value, int) else value

    def partitions_for(self, saga_type: str) -> int | None:
        return self.partitions.get(saga_type, self.partitions.get("*"))

    def is_ordered(self, saga_type: str) -> bool:
        return self.ordered_inbound and saga_type not in self.unordered

    def with_lab_broker(self) -> Self:
        """If no broker is named and a lab is up in `dir`, a copy that uses the lab's broker."""
        if self.nats_url or not is_locked(self.dir / LAB_LOCK):
            return self
        lab = Settings(**json.loads((self.dir / LAB_SETTINGS).read_bytes()))
        connection = [name for name, _ in lab if name.startswith(("nats_", "tls_", "namespace"))]
        return self.model_copy(update={name: getattr(lab, name) for name in connection})

    @classmethod
    def load(cls, file: Path | None = None, **flags: Any) -> Self:
        """Settings from `flags` that are not None, the environment and `file` (sagalab.toml)."""
        file = file or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
        stored = read_toml(file) if file else {}
        for key in stored.keys() - cls.model_fields.keys():
            raise SagalabError(f"{file}: unknown setting {key!r}; {suggest(key, cls.model_fields)}")
        try:
            given = {key: value for key, value in flags.items() if value is not None}
            return cls(**{**stored, **EnvSettingsSource(cls)(), **given})
        except ValidationError as error:
            raise SagalabError(f"settings: {explain(error)}") from None
        except SettingsError as error:
            raise SagalabError(f"settings: {error}; lists and tables are given as JSON") from None
