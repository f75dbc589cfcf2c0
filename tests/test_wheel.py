"""The built package works outside the checkout, beside packages named like its own folders."""

import json
import subprocess
import sys
import sysconfig
import venv
import zipfile

from harness import REPOSITORY


def test_the_demo_runs_from_the_wheel_in_a_folder_with_its_own_shared_and_services(tmp_path):
    def run(*command, cwd=tmp_path):
        ran = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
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
