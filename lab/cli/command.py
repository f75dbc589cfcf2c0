"""Declares a command. Parameters `settings`, `view`, `filters` and `out` bring their flags."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from ...shared import SagalabError, Settings
from ...shared.errors import parsed
from ...shared.jetstream.broker import OUTAGE, broker_says
from ...shared.values import parse_duration
from ..reading.clock import is_simulated
from ..reading.filters import Filters
from ..reading.view import open_view
from ..terminal.output import Output

F = TypeVar("F", bound=Callable[..., Any])


def _hide_flag_types(params: list[Any]) -> list[Any]:
    """Typer 0.29 shows a flag as `--help <bool>`, as if it took a value."""
    for param in params:
        if isinstance(param, TyperOption) and param.is_flag:
            param.metavar = ""
    return params


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_flag_types(super().get_params(ctx))


class _CommandGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_flag_types(super().get_params(ctx))


_SIMULATED = "This run was simulated. Its times are virtual, and count back from its end."
FIRST_PANEL = "Start here"

cli = typer.Typer(
    cls=_CommandGroup,
    help="A saga coordinator on NATS JetStream, and a lab around it.\n\n"
    "New here? Watch `sagalab demo`, then start your own with `sagalab new workflow`.",
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"sagalab {version('sagalab')}")
        raise typer.Exit


@cli.callback()
def _global_flags(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def group(name: str, help: str, panel: str) -> typer.Typer:
    commands = typer.Typer(cls=_CommandGroup, help=help)
    cli.add_typer(commands, name=name, rich_help_panel=panel)
    return commands


def _flags(panel: str, **flags: tuple[Any, ...]) -> dict[str, Any]:
    return {
        name: Annotated[kind | None, typer.Option(*spellings, help=text, rich_help_panel=panel)]
        for name, (kind, text, *spellings) in flags.items()
    }


WHERE = _flags(
    "Which lab",
    dir=(Path, "The lab directory."),
    app=(str, "Your sagas and participants, as module:attribute."),
    config=(Path, "A settings file; by default sagalab.toml, if there is one."),
    nats_url=(str, "Your own broker; commas between a cluster's nodes."),
    namespace=(str, "The prefix of every subject and stream."),
    nats_token=(str, "The broker's token; SAGALAB_NATS_TOKEN keeps it out of `ps`."),
    nats_creds=(Path, "A NATS credentials file."),
    tls_ca=(Path, "The authority that signed the broker's certificate."),
    tls_cert=(Path, "A client certificate."),
    tls_key=(Path, "The client certificate's key."),
    tls_handshake_first=(bool, "Start TLS before the broker's greeting."),
    database_url=(str, "PostgreSQL, for the participants that support it."),
)
ENGINE = _flags(
    "Engine",
    policy=(str, "The purchase saga: careful, naive, workflow or module:Class."),
    ordered_inbound=(bool, "Take event-sourced events through the log."),
    unordered=(list[str], "A saga type that takes all domain events by the live path."),
    park=(list[str], "A saga type in which a failing handler parks its saga alone."),
    partitions=(list[str], "N, or TYPE=N: how many partitions a new saga type gets."),
    poll_interval=(str, "How often to retry a stall and check an idle log."),
    lease=(str, "How long a lease lasts without being renewed."),
    batch_size=(int, "Records in one commit, at most."),
    dispatch_timeout=(str, "How long a handler may run."),
    call_timeout=(str, "How long an external call may take."),
    stop_grace=(str, "How long a clean stop lets external calls finish."),
    create_schema=(bool, "Create and migrate tables and streams."),
    replicas=(int, "Copies of each new stream."),
    stream_bytes_max=(int, "The size at which a new stream refuses more."),
    retention=(str, "How long a settled saga's data is kept; by default for ever."),
    trace=(bool, "Store spans."),
    span_retention=(str, "How long spans are kept."),
    log_format=(str, "text or json."),
    monitor_port=(int, "For `serve`: the port of /metrics, /healthz and /readyz."),
    monitor_host=(str, "The address for --monitor-port; by default 127.0.0.1."),
    deadlines=(list[str], "NAME=DURATION: overrides a deadline or a call's timer.", "--deadline"),
    options=(list[str], "NAME=VALUE for participants, such as stock=10.", "--option"),
)
FILTERS = _flags(
    "Which sagas",
    search=(str, "A part of the id, in any case."),
    label=(list[str], "NAME=VALUE. With several, a saga must have them all."),
    status=(str, "A status, or: open, settled."),
    waiting_for=(str, "A step, wait or compensation; or: operator."),
    older_than=(str, "Started at least this long ago, such as 5m."),
    late=(bool, "Only sagas with a late outcome.", "--late"),
    duplicate=(bool, "Only sagas that got a duplicate.", "--duplicate"),
    escalated=(bool, "Only escalated sagas.", "--escalated"),
    disputed=(bool, "Only disputed sagas.", "--disputed"),
    parked=(bool, "Only parked sagas.", "--parked"),
    at_risk=(bool, "Only sagas with money at risk.", "--at-risk"),
    inquiring=(bool, "Only sagas settled by hand that still inquire.", "--inquiring"),
    unread=(bool, "Only workflows that never read some message.", "--unread"),
)
_JSON = Annotated[bool, typer.Option("--json", help="Print only JSON.")]

SagaType = Annotated[str | None, typer.Option("--type", help="The saga type, if ids are shared.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def command(
    name: str,
    panel: str | None = None,
    *,
    within: typer.Typer = cli,
    engine: bool = False,
    run_loop: Callable[[Any], Any] | None = None,
) -> Callable[[F], F]:
    """The function may be async. It returns False if the check that it makes did not hold."""

    def register(function: F) -> F:
        own = inspect.signature(function).parameters
        flags = (WHERE if own.keys() & {"settings", "view"} else {}) | (ENGINE if engine else {})
        flags = {flag: kind for flag, kind in flags.items() if flag not in own}
        filters = FILTERS if "filters" in own else {}

        async def call(given: dict[str, Any]) -> Any:
            async with AsyncExitStack() as stack:
                if "view" in own:
                    given["view"] = await stack.enter_async_context(
                        open_view(given.pop("settings"))
                    )
                    if is_simulated():
                        print(_SIMULATED, file=sys.stderr)
                try:
                    return await function(**given)
                except OUTAGE as error:
                    raise SagalabError(broker_says(error)) from None

        @wraps(function)
        def run(**given: Any) -> None:
            if "out" in own:
                given["out"] = Output(as_json=given.pop("json"))
            if filters:
                typed = {flag: given.pop(flag) for flag in filters}
                given["filters"] = Filters(**{flag: one for flag, one in typed.items() if one})
            if flags:
                given["settings"] = _settings({flag: given.pop(flag) for flag in flags})
            is_async = inspect.iscoroutinefunction(function)
            run_to_end = run_loop or asyncio.run
            if (run_to_end(call(given)) if is_async else function(**given)) is False:
                raise typer.Exit(1)

        keyword = inspect.Parameter.KEYWORD_ONLY
        as_json = inspect.Parameter("json", keyword, default=False, annotation=_JSON)
        parameters = [
            *(
                p.replace(kind=keyword)
                for p in own.values()
                if p.name not in ("settings", "view", "filters", "out")
            ),
            *([as_json] if "out" in own else []),
            *(
                inspect.Parameter(n, keyword, default=None, annotation=a)
                for n, a in (filters | flags).items()
            ),
        ]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        within.command(name, cls=_Command, rich_help_panel=panel)(run)
        return function

    return register


def seconds(flag: str, text: str | None) -> float | None:
    return None if text is None else parsed(flag, parse_duration, text)


def _settings(flags: dict[str, Any]) -> Settings:
    for name in ("deadlines", "options"):
        if pairs := flags.get(name):
            if malformed := [pair for pair in pairs if "=" not in pair]:
                raise SagalabError(f"--{name[:-1]} takes NAME=VALUE, not {malformed[0]!r}")
            flags[name] = dict(pair.split("=", 1) for pair in pairs)
    if given := flags.get("partitions"):
        flags["partitions"] = {t or "*": n for t, _, n in (one.rpartition("=") for one in given)}
    return Settings.load(flags.pop("config"), **{k: v for k, v in flags.items() if v != []})
