"""Values that TOML allows and that are too large to work with."""

import pytest

from sagalab.lab.scenarios.scenario import load_scenario
from sagalab.shared import SagalabError


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"seed = {'9' * 101}", "seed: a number has at most 100 digits"),
        (f"seed = 0x{'f' * 500}", "seed: a number has at most 100 digits"),
        (f"options.a = {'[' * 60}{']' * 60}", "options: arrays and tables nest at most 50 deep"),
        (f"options{'.a' * 60} = 1", "options: arrays and tables nest at most 50 deep"),
    ],
    ids=["long seed", "hexadecimal seed", "arrays", "tables"],
)
def test_huge_values_get_one_line(tmp_path, text, cause):
    (path := tmp_path / "huge.toml").write_text(text)
    with pytest.raises(SagalabError, match=cause):
        load_scenario(str(path))


async def test_a_huge_seed_on_the_command_line_gets_one_line(cli):
    for command in (("chaos",), ("run", "late-payment")):
        error = (await cli(*command, "--seed", "9" * 4000)).error
        assert error == "--seed: a number has at most 100 digits"
