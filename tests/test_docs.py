"""The manual's commands and code run, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest
from harness import REPOSITORY
from manual import BLOCK, run_page, script_of, with_exit_checks

from sagalab.coordinator.steps.moves import PHASES, STEP_STATES

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
RUNNABLE = [page for page in PAGES if script_of(page.read_text())]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_a_page_runs(page, tmp_path):
    run_page(page.read_text(), tmp_path)


@pytest.mark.parametrize(
    ("program", "passes"),
    [("exit(1)", True), ("exit(0)", False), ("exit(2)", False), ("1 / 0", False)],
)
def test_only_the_stated_exit_code_passes(program, passes):
    script = with_exit_checks(f"{sys.executable} -c '{program}'  # fails; exits 1\ntrue\n")
    ran = subprocess.run(["bash", "-eu", "-c", script], capture_output=True)
    assert (ran.returncode == 0) == passes


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_command_hides_its_exit_code(page):
    assert not re.search(
        r"\|\|\s*(true|:)|^\s*set \+e|^! ", script_of(page.read_text()), re.MULTILINE
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("table", [PHASES, STEP_STATES], ids=["phases", "steps"])
def test_the_diagrams_of_states_are_the_engines_tables(table):
    first = next(iter(table))
    lines = [f'state "{state}" as {state.name}' for state in type(first)]
    lines.append(f"[*] --> {first.name}")
    for before, moves in table.items():
        lines += [f"{before.name} --> {after.name}: {why}" for after, why in moves.items()]
    diagram = "\n    ".join(["```mermaid\nstateDiagram-v2", *lines]) + "\n```"
    is_shown = diagram in (REPOSITORY / "docs" / "unknown-outcomes.md").read_text()
    assert is_shown, f"docs/unknown-outcomes.md must have:\n{diagram}"
