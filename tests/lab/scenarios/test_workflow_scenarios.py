"""Scenarios with workflows: messages, keys in [timing], and faults between sagas."""

import pytest
from apps.workflows import Act, Engagement, Festival
from harness import TESTS

from sagalab.coordinator import Flow, Workflow
from sagalab.coordinator.core.family import with_children
from sagalab.lab.scenarios.scenario import Scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.shared import SagalabError, Settings

SCENARIO = """
start = [
    { type = "festival", count = 2, data = { needs_permit = true } },
    { type = "festival", data = { needs_permit = true, performers = ["bo"], waits = true } },
    { type = "act", data = { performer = "cy", waits = true } },
]
send = [
    { saga = "festival-[12]", message = "permit" },
    { key = { performer = "bo" }, message = "arrival" },
    { key = { performer = "cy" }, message = "arrival" },
    { key = { performer = "nobody" }, message = "arrival" },
]
fault = [
    { do = "hold", on = "festival.planned", saga = "festival-2", until = "permit" },
    { do = "hold", on = "engagement", until = "timer.permit", until_saga = "festival-3" },
    { do = "drop", on = "child.act.release", times = 1 },
    { do = "duplicate", on = "timer.permit" },
    { do = "drop", on = "key.release", times = 2, saga = "*cy" },
]

[timing]
timeout = "1m"
resend_after = "200ms"
permit = "100ms"
premit = "100ms"

[expect]
completed = 5
cancelled = 2
"""


async def test_a_run_sends_messages_shortens_a_wait_and_outlasts_the_last_resend(cli, tmp_path):
    (tmp_path / "s.toml").write_text(SCENARIO)
    app = f"{TESTS / 'apps' / 'only_parent.py'}:app"
    result = (await cli("run", "s.toml", "--app", app, "--simulate", "--json")).json
    assert (result["unmet"], result["timed_out"], result["released_at_end"]) == ([], False, 0)
    assert (result["sagas"]["started"], result["never_armed"]) == (7, ["premit"])
    assert result["never_fired"] == []
    # The saga had settled before either release was lost.
    assert result["faults"][-1]["fired"] == 2
    assert [(sent["id"], sent["verdict"]) for sent in result["sends"]] == [
        ("festival-1", "applied"),
        ("festival-2", "applied"),
        ("festival:festival-3:bo", "applied"),
        ("act-1", "applied"),
        ("key@performer:nobody", "waiting"),
    ]


def spec_with(**tables):
    scenario = Scenario.parse({"app": "only_parent:app", "start": [{"type": "festival"}], **tables})
    return build_spec(scenario, Settings(app_dir=TESTS / "apps"))


@pytest.mark.parametrize(
    ("send", "error"),
    [
        ({}, "give either `saga`, an id, or `key`"),
        ({"saga": "festival-1", "message": "permt"}, "no message 'permt'; did you mean 'permit'"),
        ({"saga": "festival-1", "data": {"grant": 1}}, "does not fit permit: grant: unknown key"),
        ({"saga": "festival-1", "message": "festival.planned"}, "starts a festival"),
        ({"saga": "festival-1", "message": "hire.succeeded"}, "takes no message"),
        ({"saga": "festival-1", "at": "2m"}, "would never be sent"),
        ({"saga": "fest-*"}, "matches no festival that the scenario starts"),
        ({"saga": "a b"}, "a b"),
        ({"saga": "x", "message": "cancel"}, "could be for act or festival: choose with `type`"),
        ({"saga": "x", "type": "akt"}, "no saga type 'akt'; did you mean 'act'"),
        ({"key": {}}, "a business key has fields"),
        ({"key": {"n": 1}, "type": "act", "message": "cancel"}, "takes only what act `receives`"),
    ],
)
def test_a_bad_send_is_refused_before_the_run(send, error):
    with pytest.raises(SagalabError, match=rf"send\[1\].*{error}"):
        spec_with(send=[{"message": "permit", **send}])


def test_a_cancellation_of_a_child_is_not_sent_to_its_parents_type():
    with pytest.raises(SagalabError, match=r"for a child, use \[\[send\]\]"):
        spec_with(cancel=[{"saga": "festival:festival-1:ada"}])


def test_rules_name_what_sagas_tell_each_other_and_keyed_deadlines():
    names = ["child.act", "child.act.succeeded", "child.act.failed", "child.act.cancel"]
    names += [
        "key.claim",
        "key.succeeded",
        "key.failed",
        "key.message",
        "timer.Permit",
        "timeout.*",
    ]
    spec = spec_with(fault=[{"do": "hold", "on": name, "until": name} for name in names])
    assert [(rule.on, rule.until) for rule in spec.rules] == [(name, name) for name in names]
    assert spec.saga_types == ["festival", "act"]
    for do, on in (("drop", "child.akt"), ("decline", "child.act"), ("slow", "timer.permit")):
        with pytest.raises(SagalabError, match="matches no"):
            spec_with(fault=[{"do": do, "on": on, **({"by": "1s"} if do == "slow" else {})}])
    with pytest.raises(SagalabError, match="matches no message"):
        build_spec(Scenario.parse({"fault": [{"do": "drop", "on": "timer.x"}]}), Settings())


def test_a_child_may_be_served_by_a_subclass_but_not_by_a_namesake():
    class Encore(Act):
        pass

    class Namesake(Workflow, type="act"):
        request: Engagement

        async def run(self, flow: Flow) -> None:
            pass

    assert with_children([Festival]) == [Festival, Act]
    assert with_children([Festival, Encore]) == [Festival, Encore]
    with pytest.raises(SagalabError, match="Namesake, and Act, which is a child of Festival"):
        with_children([Festival, Namesake])


QUESTIONS = """
start = [{ type = "monthly-box", count = 2 }]
fault = [{ do = "drop", on = "send-box", saga = "monthly-box-2" }]
send = [
    { saga = "monthly-box-*", message = "change-plan", data = { plan = "large" }, at = "1s" },
    { saga = "monthly-box-*", message = "saga.terminate", data = { reason = "x" }, at = "1.5s" },
]
expect = { terminated = 2, bill = 2, credit = 0 }
"""


async def test_a_run_asks_questions_and_terminates(cli, tmp_path):
    (tmp_path / "s.toml").write_text(QUESTIONS)
    app = f"{TESTS / 'apps' / 'memberships.py'}:app"
    result = (await cli("run", "s.toml", "--app", app, "--simulate", "--json")).json
    answered, unanswered, *_ = result["sends"]
    assert result["unmet"] == [] and answered["answer"] == {"amount_cents": 4000}
    assert unanswered["unanswered"] == "it is terminated"
