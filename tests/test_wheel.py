"""The built package works outside the checkout, beside packages named like its own folders."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

from harness import REPOSITORY


def test_the_wheel_runs_the_demo_and_a_new_workflow_outside_the_checkout(tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command, cwd=tmp_path):
        ran = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    # With no target, the wheel is built from the sdist, which checks both.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", REPOSITORY)
    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"sagalab"}
    assert "sagalab/py.typed" in names

    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel
    )
    # A path in a .pth file lends the dependencies, and not the editable install among them.
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import sagalab; print(sagalab.__file__)").startswith(str(site))

    for package in ("shared", "services"):
        (tmp_path / "project" / package).mkdir(parents=True)
        (tmp_path / "project" / package / "__init__.py").write_text("raise SystemExit('mine')")
    demo = json.loads(run(tmp_path / "env/bin/sagalab", "demo", "--json", cwd=tmp_path / "project"))
    assert [demo[side]["audit"]["verdict"] for side in ("naive", "careful")] == ["fail", "pass"]

    run(tmp_path / "env/bin/sagalab", "new", "workflow")
    assert "7 passed" in run(python, "-m", "pytest", cwd=tmp_path / "orders")
