"""A misspelt option is refused where that is certain, and reported where it is not."""

import pytest
from harness import TESTS

from sagalab.lab.scenarios.scenario import Scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.shared import SagalabError, Settings

LOANS = {"app": "library:app", "start": [{"type": "loan"}]}


def spec_of(table, **given):
    return build_spec(Scenario.parse(table), Settings(app_dir=TESTS / "apps", options=given))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stok": 5}, "options: unknown key 'stok'; did you mean 'stock'"),
        ({"stock": 5, "Stock": 6}, "given twice"),
    ],
)
def test_a_key_that_no_participant_reads_is_refused(options, cause):
    with pytest.raises(SagalabError, match=cause):
        spec_of({"options": options})


def test_a_key_may_be_in_any_case_and_a_flag_overrides_it():
    table = {"options": {"Stock": 5}}
    assert (spec_of(table).settings.options, spec_of(table).option_doubts) == ({"stock": 5}, [])
    assert spec_of(table, stock=6).settings.options == {"stock": 6}


def test_a_setting_is_only_reported_since_it_may_be_meant_for_another_app():
    assert spec_of({}, stok=5).option_doubts == [
        "no participant reads an option 'stok'; did you mean 'stock'?"
    ]


@pytest.mark.parametrize(
    ("table", "readers"),
    [(LOANS, "post or shelf"), ({"processes": {"external": {"payment": ["pay"]}}}, "payment")],
)
def test_a_participant_that_declares_no_options_still_gets_them(table, readers):
    spec = spec_of(table | {"options": {"Fine": 2}})
    assert spec.settings.options == {"Fine": 2}
    assert spec.option_doubts == [
        f"no participant declares an option 'Fine', so it has no effect unless {readers} reads it"
    ]
