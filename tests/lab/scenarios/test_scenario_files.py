"""Scenario files as people save and type them: the clean result, or file, key and form."""

import pytest
from harness import TESTS

from sagalab.lab.scenarios.scenario import load_scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.shared import SagalabError, Settings

CLEAN = """\
description = "Café"
policy = "naive"

[purchases]
count = 3
amount = 25.00

[timing]
timeout = "1500ms"

[processes]
brokers = 1
stores = "separate"

[[fault]]
do = "delay"
on = "payment.succeeded"
by = "2s"
probability = 0.2

[expect]
completed = 3
audit = "pass"
"""


@pytest.fixture
def read(tmp_path):
    def draw(content):
        path = tmp_path / "s.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return build_spec(load_scenario(str(path)), Settings())

    return draw


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("description", "\ufeffdescription"),
        ("\n", "\r\n"),
        ("\n", " \t\n  "),
        ('"naive"', '"Naive"'),
        ("[purchases]\ncount = 3", '[Purchases]\nCount = "3"'),
        ("25.00", "25"),
        ("25.00", '"25.0"'),
        ('"1500ms"', '"1.5 s"'),
        ('"1500ms"', '"1.5\u00a0Seconds"'),
        ("brokers = 1", 'brokers = "1"'),
        ('"separate"', '"Separate "'),
        ('[[fault]]\ndo = "delay"', '[[Fault]]\nDo = "Delay"'),
        ('"payment.succeeded"', '" Payment.Succeeded"'),
        ("0.2", '"20%"'),
        ("completed", "Completed"),
        ('"pass"', '"PASS"'),
    ],
)
def test_a_typed_form_gives_the_clean_result(read, clean, typed):
    assert clean in CLEAN
    spec = read(CLEAN.replace(clean, typed))
    scenario, settings = spec.scenario, spec.settings

    assert (scenario.description, settings.policy) == ("Café", "naive")
    assert settings.deadlines["timeout"] == 1.5
    assert (scenario.processes.brokers, scenario.processes.stores) == (1, "separate")
    started = [(event.amount_cents, id) for event, id in spec.series[0].events()]
    assert started == [(2500, "p-1"), (2500, "p-2"), (2500, "p-3")]
    assert list(map(str, spec.rules)) == ["delay payment.succeeded probability 0.2 by 2s"]
    assert (scenario.expect.model_extra, scenario.expect.audit) == ({"completed": 3}, "pass")


def fault(keys):
    return f"fault = [{{{keys}}}]"


REFUSALS = [
    ("timing.timeout = 2", 'timing.timeout: 2 has no unit: write "2s" or "2ms"'),
    ("timing.timeout = 2s", "straight quotes"),
    ('timing.timout = "2s"', "timing: unknown key 'timout'; did you mean 'timeout'?"),
    ('timing.heal_at = "2m"', "heal_at must be before run_for (60s)"),
    ('purchases.amount = "1,250"', "purchases.amount: '1,250' is not an amount: write it as 25"),
    ("purchases.amount = 1.234", "purchases.amount: 1.234 has more than two decimals"),
    ("purchases.count = true", "purchases: count cannot be true or false"),
    ("purchases.count = 1_000_001", "purchases.count: Input should be less than or equal to"),
    ("[[purchases]]", "purchases: write it as one table under [purchases]"),
    ("processes.brokers = 2", "processes.brokers: write 1, or 3 for a cluster"),
    ("expect.refund = 1", "expect: unknown key 'refund'; did you mean 'refunds'?"),
    ("expect = {open = 1, Open = 2}", "expect: 'Open' is given twice"),
    ('[fault]\ndo = "drop"', "fault: write each as a table under [[fault]]"),
    (fault('do = "dealy"'), "fault[1]: `do` must name a fault, not 'dealy'; did you mean 'delay'?"),
    (fault('do = "delay", on = "charge"'), "fault[1]: delay needs `by`"),
    (fault('do = "delay", on = "charge", by = 300'), "fault[1].by: 300 has no unit"),
    (fault('do = "drop", on = "charge", by = "1s"'), "drop takes no `by`"),
    (fault('do = "drop", on = "charge", On = "refund"'), "a key is given twice"),
    (fault('do = "drop", on = "charge", times = true'), "times cannot be true or false"),
    (fault('do = "drop", on = "charge", probability = 20'), 'from 0 to 1, as 0.2 or "20%"'),
    (fault('do = "drop", on = "chrage"'), "matches no message; did you mean 'charge'?"),
    (fault('do = "drop", on = "charge", saga = "p-2"'), "matches no saga; ids look like 'p-1'"),
    (fault('do = "slow", on = "timeout", by = "1s"'), "'timeout' matches no command"),
    (fault('do = "hold", on = "charge", until_saga = "p-1"'), "`until_saga` needs `until`"),
    (fault('do = "pause", process = "bank"'), "there is no process 'bank'"),
    (fault('do = "pause", process = "payment", at = "2m"'), "`at` is not before run_for (60s)"),
    (fault('do = "crash", process = "broker", point = "after-commit"'), "has no crash points"),
    (fault('do = "crash", process = "reservation", point = "after-gateway"'), "calls no gateway"),
    ('cancel = [{saga = "p-9"}]', "cancel[1]: `saga` = 'p-9' matches no saga"),
    ('start = [{type = "transfer", data.amount = 5}]', "start[1]: the data does not fit"),
    (
        'purchases.count = 1_000_000\nstart = [{type = "transfer"}]',
        "it starts 1,000,001 sagas; the limit is 1,000,000",
    ),
    (
        f'app = "{TESTS}/apps/library.py:app"\n'
        f'start = [{{type = "loan", data.title = "{"x" * 2**18}"}}]',
        "the limit for a message is 256 KiB",
    ),
    ("#" * 1_000_001, "the limit for a scenario is 1 MB"),
    ('description = "Café"'.encode("utf-16"), "is not UTF-8 text: save it as UTF-8"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_a_mistake_is_named_with_its_file(read, tmp_path, content, cause):
    with pytest.raises(SagalabError) as refusal:
        read(content)
    message = str(refusal.value)
    assert message.startswith(str(tmp_path / "s.toml"))
    assert cause in message and "\n" not in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("run", "s.toml"), "s.toml: fault[1]: `on` = 'chrage' matches no message"),
        (("run", "late-paymnt"), "did you mean 'late-payment'?"),
        (("run", "late-payment", "--junit", "no/out.xml"), "there is no directory no"),
        (("chaos", "--save", "c.toml", "--policy", "nave"), "did you mean 'naive'?"),
    ],
)
async def test_bad_input_leaves_nothing_behind(cli, tmp_path, arguments, cause):
    (tmp_path / "s.toml").write_text(fault('do = "drop", on = "chrage"'))
    assert cause in (await cli(*arguments)).error
    assert [path.name for path in tmp_path.iterdir()] == ["s.toml"]
