"""The `sagalab` command. Exit codes: 0 fine, 1 the check did not hold, 2 bad input or set-up."""

import sys
from typing import NoReturn

import typer
from pydantic import ValidationError
from typer.models import CommandInfo

from ...shared.errors import OutcomeUnknown, SagalabError, describe
from ..serve.serving import refuse
from . import (  # noqa: F401  Importing a module registers its commands.
    bench,
    chaos,
    checkpoint,
    conform,
    fault,
    inspect,
    lifecycle,
    listing,
    new,
    offline,
    operate,
    outbox,
    replay,
    run,
    sagas,
    schedule,
    shrink,
    status,
    sweep,
    ui,
)
from .command import FIRST_PANEL, cli
from .resend_advice import how_to_send_again

# In the order in which a newcomer needs them.
_FIRST = ["demo", "run", "ui", "explore"]
_PANELS = ["Play", "Without a broker", "A persistent lab", "Sagas", "Inspect", "Operate", "Deploy"]


def _place_in_help(command: CommandInfo) -> int:
    if command.name in _FIRST:
        return _FIRST.index(command.name)
    return len(_FIRST) + _PANELS.index(str(command.rich_help_panel))


cli.registered_commands.sort(key=_place_in_help)
for _command in cli.registered_commands[: len(_FIRST)]:
    _command.rich_help_panel = FIRST_PANEL


def main() -> NoReturn:
    try:
        sys.exit(cli(prog_name="sagalab", args=sys.argv[1:] or ["--help"], standalone_mode=False))
    except typer.Abort:
        refuse("nothing was changed")
    except OutcomeUnknown as error:
        refuse(f"{error}. {how_to_send_again()}")
    except (SagalabError, ValidationError) as error:
        refuse(describe(error))
    except OSError as error:
        refuse(f"{error.filename}: {error.strerror}" if error.filename else describe(error))
    except typer.TyperException as error:
        refuse(error.format_message())
