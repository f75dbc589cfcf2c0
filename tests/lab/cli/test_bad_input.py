import pytest

from sagalab.shared import SagalabError


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("run", "late-paymnt"), "did you mean 'late-payment'"),
        (("rnu",), "No such command 'rnu'"),
        (("run", "late-payment", "--seed", "x"), "'--seed'"),
        (("run", "late-payment", "--policy", "nowhere:Saga"), "cannot import nowhere"),
        (("run", "late-payment", "--lease", "1s", "--poll-interval", "1s"), "at least twice"),
        (("list",), "there is no lab in .sagalab"),
        (("serve", "payment"), "no broker: give --nats-url"),
        (("serve", "paymnt"), "did you mean 'payment'"),
    ],
)
async def test_one_clear_line_and_nothing_left_behind(cli, tmp_path, arguments, cause):
    assert cause in (await cli(*arguments)).error
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "command", [("run", "late-payment"), ("status",), ("serve", "coordinator")]
)
async def test_an_unreachable_broker_is_named_without_its_secret(cli, tmp_path, free_port, command):
    address = f"127.0.0.1:{free_port()}"
    error = (await cli(*command, "--nats-url", f"nats://user:hunter2@{address}")).error
    assert f"cannot reach the broker at nats://{address}" in error
    assert "hunter2" not in error
    assert list(tmp_path.iterdir()) == []


async def test_a_missing_server_program_is_named(cli):
    error = (await cli("run", "late-payment", env={"SAGALAB_NATS_SERVER": "no-such-program"})).error
    assert error == "SAGALAB_NATS_SERVER is 'no-such-program', which is not a program"


async def test_a_saga_whose_participant_nobody_serves_is_refused_before_it_starts(lab):
    with pytest.raises(SagalabError, match="nobody serves depot"):
        await lab(app="parcels:without_its_depot", start=[{"type": "delivery"}])


async def test_the_logs_of_a_run_nearby_are_not_passed_off_as_a_deployments(cli, tmp_path):
    (run := tmp_path / ".sagalab/runs/earlier").joinpath("logs").mkdir(parents=True)
    (run / "lab.json").touch()
    (run / "logs/payment.log").write_text("of the run\n")

    assert (await cli("logs")).out.strip() == "payment | of the run"
    ran = await cli("logs", env={"SAGALAB_NATS_URL": "nats://127.0.0.1:1"})
    assert "standard error" in ran.error
