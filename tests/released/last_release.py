"""The last release's manual and examples, as a user has them after the upgrade steps."""

import tomllib
from pathlib import Path

(_RECORDED,) = Path(__file__).parent.glob("*/manual")  # Only the last release keeps its manual.
_STEPS = _RECORDED.with_name("upgrade_steps.toml")
EDITS = tomllib.loads(_STEPS.read_text()).get("edit", [])


def _upgraded():
    files = {
        str(path.relative_to(_RECORDED)): path.read_text()
        for path in sorted(_RECORDED.rglob("*"))
        if path.is_file()
    }
    for edit in EDITS:
        for name in edit["files"]:
            assert edit["old"] in files[name], f"{_STEPS}: {name} has no {edit['old']!r}"
            files[name] = files[name].replace(edit["old"], edit["new"])
    return files


# Each file's text, by its path in the repository.
FILES = _upgraded()
PAGES = {name: text for name, text in FILES.items() if name.endswith(".md")}
