import re

import pytest
from harness import REPOSITORY

from sagalab.lab.scenarios.launch import environment_for
from sagalab.shared import SagalabError, Settings


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sagalab.toml").write_text(
        'batch_size = 1\nlease = "10s"\nreplicas = 3\n[deadlines]\ntimeout = "1.5 s"\n'
    )
    monkeypatch.setenv("SAGALAB_BATCH_SIZE", "2")
    monkeypatch.setenv("SAGALAB_LEASE", "20s")
    settings = Settings.load(batch_size=3, replicas=None)
    assert (settings.batch_size, settings.lease, settings.replicas) == (3, 20.0, 3)
    assert settings.deadlines == {"timeout": 1.5}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('leese = "3s"', "unknown setting 'leese'; did you mean 'lease'"),
        ("lease = 3", 'lease: 3 has no unit: write "3s"'),
        ('lease = "1s"', "must be at least twice poll_interval"),
        ("batch_size = 0", "batch_size: Input should be greater than or equal to 1"),
        ('tls_cert = "a.pem"', "tls_cert and tls_key go together"),
        ('namespace = "a.b"', "namespace: String should match"),
        pytest.param(f"a = {'[' * 1000}{']' * 1000}", "nested too deeply", id="deep arrays"),
        pytest.param(f"batch_size = {'9' * 5000}", "too many digits", id="a long number"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(SagalabError, match=re.escape(cause)):
        Settings.load(tmp_path / "mine.toml")


def test_a_child_process_gets_the_same_settings(monkeypatch):
    settings = Settings(nats_token="secret", unordered=["a"], deadlines={"a.b": "1ms"}, trace=False)
    for name, value in environment_for(settings).items():
        monkeypatch.setenv(name, value)
    assert Settings().model_dump() == settings.model_dump()


def test_the_reference_table_has_every_setting_and_no_other():
    table = (REPOSITORY / "docs/settings.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)) == set(Settings.model_fields)
