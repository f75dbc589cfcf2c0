"""Chaos schedules for a user's own app, and many seeds in one command."""

import tomllib
from xml.etree import ElementTree

import pytest
from harness import REPOSITORY, TESTS

from sagalab.coordinator.testing import SagaFixture, wait
from sagalab.lab.app import load_app
from sagalab.lab.audit.witness import Witness
from sagalab.lab.chaos.schedule import schedule
from sagalab.lab.chaos.workload import has_own_sagas
from sagalab.lab.scenarios.play import place
from sagalab.lab.scenarios.repeated_sends import repeating
from sagalab.lab.scenarios.replayable import keep_settings
from sagalab.lab.scenarios.scenario import Scenario, load_scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.shared import SagalabError, Settings
from sagalab.shared.faults.rules import KEYS


def settings_for(app, **more):
    is_example = app.startswith(("trip", "checkout"))
    return Settings(
        app=app, app_dir=REPOSITORY / "examples" if is_example else TESTS / "apps", **more
    )


def drawn(app, seed=0, **more):
    return schedule(load_app(settings_for(app)), seed, **more)


@pytest.mark.parametrize(
    "app",
    [
        *("trip:app", "checkout:app", "rentals:app", "library:app", "workflows:app"),
        *("parcels:deliveries", "parcels:banking"),
    ],
)
def test_every_seed_gives_a_valid_schedule_that_strikes_every_participant(app, tmp_path):
    struck, settings = set(), settings_for(app)
    for seed in range(15):
        scenario = drawn(app, seed, sagas=(1, 40)[seed % 2], brokers=(1, 1, 3)[seed % 3])
        keep_settings(scenario, settings)
        (path := tmp_path / "saved.toml").write_text(scenario.to_toml())
        spec = build_spec(load_scenario(str(path)), Settings(app_dir=settings.app_dir))
        assert spec.rules == scenario.fault
        struck |= {rule.process for rule in scenario.fault}
    assert struck >= {"coordinator", "broker", *spec.participants}


def test_the_schedule_follows_from_what_the_app_declares():
    scenario = drawn("rentals:app", sagas=9)

    starts = [(start.type, start.data, start.count) for start in scenario.start]
    assert starts == [("rental", {"flat": "4b"}, 5), ("tab", {}, 4)]
    assert {(send.type, send.message) for send in scenario.send if send.every} == {
        ("handover", "fetched"),
        ("tab", "paid"),
    }
    deadlines = scenario.timing.deadlines()
    assert deadlines["timer.*"] <= 3
    assert deadlines["tab.reminder"] < deadlines["tab.last-reminder"] < 5
    assert ("locksmith", "after-gateway") in {(rule.process, rule.point) for rule in scenario.fault}
    assert (scenario.expect.audit, drawn("library:app").expect.audit) == ("pass", "not audited")


def test_most_sagas_get_business_keys_of_their_own_and_a_few_contend():
    starts = drawn("insurance:app", sagas=40).start
    claims = [one.data for one in starts if one.type == "claim" for _ in range(one.count)]

    assert len(claims) == 20
    for field, example in {"reference": "R1", "visit": 700}.items():
        values = [claim[field] for claim in claims]
        assert (values.count(example), len(set(values))) == (5, 16)
    # No key is made of the policy, and the model allows no other office.
    assert {(claim["policy"], claim["office"]) for claim in claims} == {("P1", "north")}


def test_a_scheduled_saga_needs_no_example():
    (start,) = [one for one in drawn("insurance:app").start if one.type == "statement"]
    assert start.data == {"due": "2030-01-01T02:00:00+01:00"}


def test_an_event_that_a_participant_publishes_is_never_made_up():
    assert not drawn("parcels:deliveries").send
    assert {start.type for start in drawn("parcels:banking").start} == {"transfer"}


@pytest.mark.parametrize(
    ("app", "words"),
    [
        ("rentals:without_example", "Unexplained needs a Rented in its `example`: flat"),
        ("rentals:with_null", "give that field a value, or make None its default"),
        ("depot:app", "no saga to start"),
    ],
)
def test_where_no_start_can_be_made_it_says_what_to_give(app, words):
    with pytest.raises(SagalabError, match=words):
        drawn(app)


def test_an_app_that_only_replaces_shipped_parts_keeps_the_shipped_schedule():
    for app, is_own in (("planted:NeverInquires", False), ("depot:app", False), ("trip:app", True)):
        assert has_own_sagas(load_app(settings_for(app))) == is_own


def test_a_simulated_schedule_keeps_timers_real_and_draws_every_kind_of_fault():
    scenarios = [drawn("rentals:app", seed, sagas=4, is_simulated=True) for seed in range(60)]

    for scenario in scenarios:
        build_spec(scenario, settings_for("rentals:app"), simulated=True)
        assert not {"timer.*", "tab.reminder"} & scenario.timing.deadlines().keys()
    rules = [rule for scenario in scenarios for rule in scenario.fault]
    assert KEYS.keys() - {rule.do for rule in rules} == {"contradict"}
    assert any(rule.at > 14 * 86400 for rule in rules), "some strike when the timers run out"
    assert any(scenario.simulation.limits for scenario in scenarios)


@pytest.mark.parametrize(("app", "timer_d"), [("memberships:app", 30), ("allotments:app", 90)])
def test_a_workflow_that_continues_is_struck_and_stopped_in_its_later_rounds(app, timer_d):
    scenarios = [drawn(app, seed, sagas=4, is_simulated=True) for seed in range(30)]

    def rounds(entries):
        return {1 + one.at // (timer_d * 86400) for one in entries}

    sends = [send for one in scenarios for send in one.send]
    assert rounds(rule for one in scenarios for rule in one.fault) == {1, 2, 3, 4}
    assert rounds(cancel for one in scenarios for cancel in one.cancel) == {1, 2, 3, 4}
    assert rounds(send for send in sends if send.message == "saga.terminate") > {1}
    for scenario in scenarios:
        (last,) = [send for send in scenario.send if send.message == "cancel"]
        assert scenario.timing.heal_at + 0.9 * timer_d * 86400 < last.at < scenario.timing.run_for


def test_deploys_meet_resets_and_restores_and_power_cuts_meet_followers():
    found = set()
    for seed in range(100):
        scenario = drawn("trip:app", seed, is_simulated=True)
        kinds = {rule.do for rule in scenario.fault}
        found |= kinds & {"reset", "restore"} if "deploy" in kinds else set()
        found |= kinds & {"lose-tail"} if scenario.processes.has_followers else set()
    assert found == {"reset", "restore", "lose-tail"}


def test_purchases_and_an_apps_own_sagas_meet_the_same_kinds_of_fault():
    shop = [schedule(load_app(Settings()), seed, purchases=20) for seed in range(60)]
    trips = [drawn("trip:app", seed) for seed in range(60)]

    def reach(scenarios):
        return {(rule.do, rule.point, rule.until) for one in scenarios for rule in one.fault}

    assert reach(shop) == reach(trips)
    aimed_at = {rule.on for one in shop for rule in one.fault}
    assert aimed_at >= {"*", "payment.*", "*.confirmed", "payback", "DebitConfirmed", "timeout"}


def test_half_of_the_seeds_start_with_several_partitions_or_change_their_count():
    saved = [
        Scenario.parse(tomllib.loads(schedule(load_app(Settings()), seed, purchases=20).to_toml()))
        for seed in range(60)
    ]
    starts = [scenario.processes.partitions for scenario in saved]
    changes = [[rule.on for rule in one.fault if rule.do == "repartition"] for one in saved]

    assert 20 <= sum(n > 1 or bool(its) for n, its in zip(starts, changes, strict=True)) <= 40
    assert set(starts) == {1, 2, 3, 4}
    assert {on for its in changes for on in its} == {None, "purchase", "transfer"}


def test_a_saved_schedule_has_the_options_and_deadlines_that_were_given():
    scenario = drawn("checkout:app")
    lease = tomllib.loads(scenario.to_toml())["timing"]["lease"]
    given = settings_for("checkout:app", options={"van": "direct"}, deadlines={"approval": "9s"})
    keep_settings(scenario, given)
    saved = tomllib.loads(scenario.to_toml())
    assert (saved["app"], saved["options"]) == ("checkout:app", {"van": "direct"})
    assert (saved["timing"]["approval"], saved["timing"]["lease"]) == ("9s", lease)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"saga": "*"}, "`every` needs `type`"),
        ({"saga": "*", "type": "tabs"}, "did you mean 'tab'"),
        ({"saga": "*", "type": "tab", "message_id": "m"}, "takes no `message_id`"),
        ({"saga": "*", "type": "tab", "data": {"tip": 1}}, "does not fit paid"),
    ],
)
def test_a_repeated_message_is_checked_before_the_run(keys, words):
    tables = {"start": [{"type": "tab"}], "send": [{"message": "paid", "every": "1s", **keys}]}
    with pytest.raises(SagalabError, match=words):
        build_spec(Scenario.parse(tables), settings_for("rentals:app"))


def test_one_name_stands_for_every_timer_that_has_no_duration_of_its_own():
    rental = load_app(settings_for("rentals:app")).sagas["rental"]
    SagaFixture(rental, deadlines={"timer.*": "1s"}).when("rented", wait("1s")).then(sent=["cut"])
    own = {"timer.*": "1s", "cooling-off-4b": "5s"}
    SagaFixture(rental, deadlines=own).when("rented", wait("4s")).then(sent=[])


async def test_a_repeated_message_reaches_a_child_through_its_business_key(lab):
    send = {"type": "handover", "saga": "*", "message": "fetched", "data": {"by": "Ada"}}
    start = {"type": "rental", "data": {"flat": "4b"}}
    tables = {"start": [start], "send": [send | {"every": "200ms"}], "timing": {"timer.*": "10ms"}}
    running = await lab(app="rentals:app", **tables)
    await place(running.running)
    await running.saga("rental:rental-1:keys", waiting_for=["fetched"])

    async with repeating(running.view, running.running.spec.repeats, Witness()):
        child = await running.saga("rental:rental-1:keys", status="completed")
    assert "key.message" in [row["event"] for row in child["history"]]


async def test_every_saga_settles_and_a_seed_that_fails_is_saved(cli, tmp_path):
    app = f"{TESTS / 'apps/rentals.py'}:miscounting"
    flags = ("--seed", 3, "--seeds", 1, "--sagas", 6, "--save", "failing", "--junit", "j.xml")
    ran = await cli("chaos", "--app", app, *flags, "--json")

    (result,) = ran.json["runs"]
    assert (ran.code, ran.json["failed"]) == (1, [3])
    assert result["unmet"] == ["audit: expected pass, got fail"]
    assert [one["rule"] for one in result["audit"]["violations"]] == ["books do not add up"]
    assert (result["statuses"]["paid"], result["sagas"]["open"]) == (3, 0)
    assert load_scenario(str(tmp_path / "failing/chaos-3.toml")).app == app
    assert [suite.get("name") for suite in ElementTree.parse(tmp_path / "j.xml").getroot()] == [
        "chaos-3"
    ]
