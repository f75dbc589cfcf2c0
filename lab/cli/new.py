"""`sagalab new`, which writes an exercise or a small application to start from."""

import os
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from ...shared import SagalabError
from .. import exercise
from ..terminal.output import Output
from .command import FIRST_PANEL, command, group
from .run import check_writable

# The suffix keeps pytest and the import system from taking the templates for our own code.
_SUFFIX = ".txt"

new = group("new", "Write a workflow, or an exercise, to start from.", FIRST_PANEL)


@command("exercise", within=new)
def new_exercise(
    out: Output, path: Annotated[Path, typer.Argument(metavar="FILE")] = Path("exercise.py")
) -> None:
    """Write a purchase saga whose cancellation is left for you to finish."""
    if path.suffix != ".py" or not path.stem.isidentifier():
        raise SagalabError(f"{path} must be named like a Python module, such as exercise.py")
    check_writable(path)
    spec = f"{path.stem if path.parent == Path() else path}:MyPurchase"
    with path.open("x", encoding="utf-8") as file:
        file.write(exercise.template().replace("exercise:MyPurchase", spec))
    out.report(
        {"file": path, "saga": spec},
        lambda: out.say(f"Wrote {path}. Finish it, and grade it with: sagalab check {spec}"),
    )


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
        out.say("  pip install pytest && pytest")

    out.report({"dir": directory, "files": paths, "app": "app:app", "saga": "workflow:Order"}, draw)
