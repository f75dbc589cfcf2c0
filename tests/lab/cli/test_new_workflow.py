"""`sagalab new workflow`. tests/test_wheel.py runs the tests that it writes."""

from harness import REPOSITORY

FILES = [
    "app.py",
    "contracts.py",
    "participants.py",
    "scenario.toml",
    "test_workflow.py",
    "workflow.py",
]


async def test_it_writes_what_the_tutorial_shows(cli, tmp_path):
    ran = await cli("new", "workflow", "--json")

    assert ran.json["files"] == [f"orders/{name}" for name in FILES]
    tutorial = (REPOSITORY / "docs/writing-a-workflow.md").read_text()
    for name in ("contracts.py", "workflow.py"):
        _docstring, code = (tmp_path / "orders" / name).read_text().split("\n\n", 1)
        assert f"# {name}\n{code}```" in tutorial


async def test_it_writes_nothing_where_one_of_its_files_exists(cli, tmp_path):
    (tmp_path / "workflow.py").write_text("mine")

    assert "already has workflow.py, so nothing" in (await cli("new", "workflow", ".")).error
    assert "workflow.py" in (await cli("new", "workflow", "workflow.py")).error
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("workflow.py", "mine")]
