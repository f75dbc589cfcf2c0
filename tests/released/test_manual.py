"""The last release's manual and examples run against today's product, after the upgrade steps.

What is then the same as today's is run by tests/test_docs.py or tests/examples, so it is marked
`slow` here. tests/test_docs_names.py covers what the manual shows and does not run.
"""

import pytest
from harness import PATIENCE_S, REPOSITORY
from manual import run_page, script_of
from released.last_release import EDITS, FILES, PAGES
from running_examples import install_with_npm, open_shop


def todays(name):
    path = REPOSITORY / name
    return path.read_text() if path.exists() else ""


def slow_if_unchanged(*examples):
    prefixes = tuple(f"examples/{example}" for example in examples)
    code = [name for name in FILES if name.startswith(prefixes) and name not in PAGES]
    is_unchanged = all(FILES[name] == todays(name) for name in code)
    return pytest.mark.slow if is_unchanged else lambda test: test


@pytest.fixture
def examples(tmp_path):
    for name, text in FILES.items():
        path = tmp_path / "release" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return tmp_path / "release" / "examples"


def test_each_edit_is_a_step_of_the_changelog():
    changelog = todays("CHANGELOG.md")
    assert [edit["row"] for edit in EDITS if f"\n| {edit['row']}" not in changelog] == []


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(name, marks=[pytest.mark.slow] if script == script_of(todays(name)) else [])
        for name, text in PAGES.items()
        if (script := script_of(text))
    ],
)
def test_a_page_runs(page, tmp_path):
    run_page(PAGES[page], tmp_path)


@slow_if_unchanged("trip", "card_provider")
async def test_the_trip_plays_its_scenario(examples, cli):
    ran = await cli("run", examples / "trip.toml", "--json")
    assert (ran.code, ran.json["unmet"], ran.json["audit"]["verdict"]) == (0, [], "pass")


@slow_if_unchanged("checkout", "card_provider")
async def test_the_checkout_takes_the_order_in_its_readme(examples, tmp_path):
    buyer = {"email": "buyer@example.com", "address": "1 High Street"}
    order = {"items": {"book": 2, "lamp": 1}, **buyer, "card": "expired", "spare_card": "good"}
    async with open_shop(examples, tmp_path) as shop:
        answer = await shop.put("/orders/o-1", json=order, params={"wait_s": min(PATIENCE_S, 120)})
    assert (answer.status_code, len(answer.json()["tracking"])) == (200, 2)


@slow_if_unchanged("node-reservation")
async def test_the_participant_in_node_conforms_and_plays_its_scenario(
    examples, tmp_path, lab, cli
):
    folder = install_with_npm(examples / "node-reservation", tmp_path)
    ran = await cli("run", folder / "late-payment.toml", "--json")
    assert (ran.code, ran.json["unmet"], ran.json["audit"]["verdict"]) == (0, [], "pass")

    program = ["node", str(folder / "reservation.js")]
    lab = await lab(processes={"external": {"reservation": program}})
    checked = await lab.cli("conform", "reservation", "--json")
    assert (checked.code, checked.json["conforms"]) == (0, True)
