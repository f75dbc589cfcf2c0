"""`sagalab new workflow`, which writes a small application to start from."""

import os
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from ...shared import SagalabError
from ..terminal.output import Output
from .command import command
from .offline import new

# The suffix keeps pytest and the import system from taking the templates for our own code.
_SUFFIX = ".txt"


@command("workflow", within=new)
def new_workflow(
    out: Output, directory: Annotated[Path, typer.Argument(metavar="DIRECTORY")] = Path("orders")
) -> None:
    """Write a workflow with its participants, a scenario and tests. It overwrites nothing."""
    templates = (files(__package__) / "templates" / "workflow").iterdir()
    contents = {directory / one.name.removesuffix(_SUFFIX): one.read_bytes() for one in templates}
    paths = sorted(contents)
    if taken := [path.name for path in paths if os.path.lexists(path)]:
        raise SagalabError(
            f"{directory} already has {', '.join(taken)}, so nothing was written; "
            "name another directory"
        )
    directory.mkdir(parents=True, exist_ok=True)
    for path in paths:
        with path.open("xb") as file:
            file.write(contents[path])

    def draw() -> None:
        out.say(f"Wrote {', '.join(path.name for path in paths)} in {directory}. Try:")
        if directory != Path():
            out.say(f"  cd {shlex.quote(str(directory))}")
        out.say("  sagalab explore workflow:Order")
        out.say("  sagalab run scenario.toml")
        out.say("  pytest")

    out.report({"dir": directory, "files": paths, "app": "app:app", "saga": "workflow:Order"}, draw)
