import pytest

from sagalab.lab.directory import LabDirectory
from sagalab.lab.faults.process_faults import ProcessFaults
from sagalab.lab.scenarios.launch import launch
from sagalab.lab.scenarios.scenario import Scenario
from sagalab.lab.scenarios.spec import build_spec
from sagalab.shared import Settings


async def test_a_run_whose_faults_have_stopped_for_an_error_does_not_pass(tmp_path, monkeypatch):
    async def broken(self):
        raise KeyError("a bug")

    monkeypatch.setattr(ProcessFaults, "run", broken)
    with pytest.raises(KeyError, match="a bug"):
        async with launch(build_spec(Scenario(), Settings()), LabDirectory(tmp_path)) as lab:
            await lab.client.broker.client.flush()
