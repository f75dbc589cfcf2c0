"""The scenario keys that set and change the number of partitions."""

import pytest

from sagalab.lab.scenarios.scenario import Scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.shared import SagalabError, Settings


def spec_of(**table):
    return build_spec(Scenario.parse(table), Settings())


def test_a_repartition_is_timed_and_names_a_saga_type_or_none():
    change = {"do": "repartition", "partitions": 4, "at": "1s"}
    spec = spec_of(processes={"partitions": 2}, fault=[change, change | {"on": "Purchase"}])
    assert spec.scenario.processes.partitions == 2
    assert [(rule.on, rule.partitions, rule.is_timed) for rule in spec.rules] == [
        (None, 4, True),
        ("purchase", 4, True),
    ]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"processes": {"partitions": 0}}, "partitions"),
        ({"processes": {"partitions": 65}}, "64"),
        ({"fault": [{"do": "repartition"}]}, "needs `partitions`"),
        ({"fault": [{"do": "repartition", "partitions": 65}]}, "64"),
        ({"fault": [{"do": "repartition", "partitions": 2, "on": "charge"}]}, "no saga type"),
    ],
)
def test_a_bad_number_or_saga_type_is_refused(table, cause):
    with pytest.raises(SagalabError, match=cause):
        spec_of(**table)
