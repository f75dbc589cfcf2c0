"""Runs a page of a manual.

A `python` or `toml` block whose first line is `# NAME` is saved under that name. A page's `sh`
blocks then run in order, in one shell, in an empty directory. Every command must exit with 0,
unless its comment ends with `exits N`. It must then exit with N, and without a traceback.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from harness import SAGALAB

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


def script_of(text):
    lines = []
    for language, code in BLOCK.findall(text):
        if language == "sh":
            lines.append(with_exit_checks(code))
        elif named := re.match(r"# ([\w/.-]+\.(py|toml))\n", code):
            lines.append(f"mkdir -p $(dirname {named[1]}); cat > {named[1]} <<'END'\n{code}END")
            lines.append(f"case {named[1]} in *.py) python -m py_compile {named[1]};; esac")
    return "\n".join(lines)


def run_page(text, directory):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    try:
        ran = subprocess.run(
            ["bash", "-eux", "-c", script_of(text)],
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    finally:
        subprocess.run([*SAGALAB, "down"], cwd=directory, capture_output=True)
    assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr[-3000:]
