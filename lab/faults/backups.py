"""What a `wipe` or a `restore` does to the stores in a coordinator's directory."""

import shutil
from contextlib import closing
from pathlib import Path

from ...coordinator.storage.schema import STORE_SUFFIX
from ...shared.database import connect_reader


def back_up(directory: Path, copies: Path) -> None:
    """As the manual says to, while the coordinator runs."""
    for store in sorted(directory.glob(f"*{STORE_SUFFIX}")):
        with closing(connect_reader(store)) as db:
            db.execute("VACUUM INTO ?", (str(copies / store.name),))
        shutil.copymode(store, copies / store.name)


def replace_stores(directory: Path, copies: Path | None) -> None:
    """No coordinator may be running in the directory. With no copies, the stores are lost."""
    for file in directory.glob(f"*{STORE_SUFFIX}*"):
        file.unlink()
    directory.mkdir(mode=0o700, exist_ok=True)  # It may have been wiped.
    for copy in copies.iterdir() if copies else ():
        shutil.copy(copy, directory)
