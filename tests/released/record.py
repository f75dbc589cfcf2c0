"""`python record.py VERSION` records what a release stores, and its manual and examples.

The stores are a lab directory of the shipped sagas, and the deployment of library.py with its
broker. The previous release's manual is deleted.
"""

import asyncio
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

# The tests' own modules, as under pytest.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import REPOSITORY
from released.library import Library

from sagalab.lab.processes.nats_binary import packaged_server

# The purchase is a workflow and the transfer a StepSaga, so that the record has both formats.
SCENARIO = """
policy = "workflow"
processes = { partitions = 2 }
purchases = { count = 4 }
start = [{ type = "transfer" }, { type = "transfer", data = { target = "nobody" } }]
timing = { timeout = "1s", inquire_after = "1s", escalate_after = "1s", run_for = "4s" }
fault = [
    { do = "hold", on = "payment.succeeded", saga = "p-2", until = "timeout" },
    { do = "drop", on = "charge", saga = "p-3" },
    { do = "drop", on = "payment.*", saga = "p-4" },
]
expect = { completed = 2, cancelled = 3, open = 1, escalated = 1, fenced = 1, audit = "undecided" }
"""
UPGRADE_STEPS = """\
# What a user of this release changes in the code of manual/, by following CHANGELOG.md.
# An [[edit]] replaces `old` with `new` in its `files`. `row` is how the step's row begins there.
"""


def record_lab(target):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "scenario.toml").write_text(SCENARIO)
        command = [sys.executable, "-m", "sagalab.lab", "run", "scenario.toml", "--dir", "lab"]
        subprocess.run(command, cwd=scratch, check=True)
        lab = Path(scratch, "lab")
        (target / "faults").mkdir(parents=True)
        for store in lab.glob("*.db"):
            with closing(sqlite3.connect(store)) as db:
                (target / f"{store.name}.sql").write_text("\n".join([*db.iterdump(), ""]))
        for name in (
            "lab.json",
            "accepted.txt",
            "numbers.json",
            "faults/plan.json",
            "faults/firings.jsonl",
        ):
            (target / name).write_bytes((lab / name).read_bytes())
        settings = json.loads((lab / "settings.json").read_text())
        of_this_machine = ("dir", "app_dir", "faults", "nats_url", "nats_token")
        portable = {key: value for key, value in settings.items() if key not in of_this_machine}
        (target / "settings.json").write_text(json.dumps(portable, indent=2))


async def record_library(target):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        code, folder = Path(scratch, "code"), Path(scratch, "library")
        code.mkdir()
        folder.mkdir()
        # Stored tracebacks have these paths, and not the checkout's.
        (code / "sagalab").symlink_to(REPOSITORY)
        (code / "released").symlink_to(target.parent)
        # Every later server opens the files of the oldest.
        server = packaged_server("bookworm")
        library = Library(target.name, folder, stack, server=server, app_dir=str(code))
        library.deployment.release_path = code
        library.deployment.environment["LOGNAME"] = "operator"
        await library.leave_sagas()
        await library.stop()
        await library.deployment.stop("broker")
        shutil.make_archive(str(target / "library"), "gztar", folder)


def record_manual(target):
    command = ["git", "ls-files", "README.md", "docs/*.md", "examples"]
    for name in subprocess.check_output(command, cwd=REPOSITORY, text=True).splitlines():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, target / name)


if __name__ == "__main__":
    release = Path(__file__).resolve().parent / sys.argv[1]
    record_lab(release)
    asyncio.run(record_library(release))
    for manual in release.parent.glob("*/manual"):
        shutil.rmtree(manual)
        manual.with_name("upgrade_steps.toml").unlink()
    record_manual(release / "manual")
    (release / "upgrade_steps.toml").write_text(UPGRADE_STEPS)
