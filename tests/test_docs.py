"""The manual's commands and code run, and its links lead somewhere.

A `python` or `toml` block whose first line is `# NAME` is saved under that name. A page's `sh`
blocks then run in order, in one shell, in an empty directory. Every command must exit with 0,
unless its comment ends with `exits N`. It must then exit with N, and without a traceback.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import REPOSITORY, SAGALAB

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXITS = re.compile(r"^(\S.*?) +#.*\bexits (\d+)$", re.MULTILINE)
# A Python crash also exits with 1, so the code alone would not tell it from a failed check.
EXPECT_EXIT = """
expect_exit() {
    local wanted=$1 code=0 errors
    shift
    { errors=$("$@" 2>&1 >&3) || code=$?; } 3>&1
    echo "$errors" >&2
    [[ $code == "$wanted" && $errors != *Traceback* ]]
}
"""


def with_exit_checks(code):
    return EXPECT_EXIT + EXITS.sub(r"expect_exit \2 \1", code)


def script_of(page):
    lines = []
    for language, code in BLOCK.findall(page.read_text()):
        if language == "sh":
            lines.append(with_exit_checks(code))
        elif named := re.match(r"# ([\w/.-]+\.(py|toml))\n", code):
            lines.append(f"mkdir -p $(dirname {named[1]}); cat > {named[1]} <<'END'\n{code}END")
            lines.append(f"case {named[1]} in *.py) python -m py_compile {named[1]};; esac")
    return "\n".join(lines)


@pytest.mark.parametrize("page", [p for p in PAGES if script_of(p)], ids=lambda page: page.name)
def test_a_page_runs(page, tmp_path):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    try:
        ran = subprocess.run(
            ["bash", "-eux", "-c", script_of(page)],
            cwd=tmp_path,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    finally:
        subprocess.run([*SAGALAB, "down"], cwd=tmp_path, capture_output=True)
    assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr[-3000:]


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
    assert not re.search(r"\|\|\s*(true|:)|^\s*set \+e|^! ", script_of(page), re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
