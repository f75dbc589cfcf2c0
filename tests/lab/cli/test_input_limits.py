"""Files and flags that are nested too deeply, or hold a number that is too long."""

import pytest

from sagalab.lab.scenarios.scenario import load_scenario
from sagalab.shared import SagalabError, Settings

DEEP = "[" * 1000 + "]" * 1000


@pytest.mark.parametrize("load", [lambda path: load_scenario(str(path)), Settings.load])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"seed = {DEEP}", "nested too deeply"),
        ("options" + ".a" * 300 + " = 1", "nested more than 100"),
        ("seed = " + "9" * 5000, "too many digits"),
        ("seed = 0x" + "f" * 5000, "more than 4,300 digits"),
    ],
    ids=["arrays", "tables", "decimal", "hexadecimal"],
)
def test_a_toml_file_is_refused_by_name(tmp_path, load, text, cause):
    path = tmp_path / "given.toml"
    path.write_text(text)
    with pytest.raises(SagalabError, match=f"given.toml.*{cause}"):
        load(path)


async def test_the_data_of_a_start_is_refused_in_one_line(lab):
    lab = await lab()
    refused = await lab.cli("start", "purchase", "--data", f'{{"quantity": {DEEP}}}')
    assert "nested more than 100" in refused.error
    assert (
        "recursion limit"
        in (await lab.cli("conform", "payment", "--data", f'{{"amount_cents": {DEEP}}}')).error
    )
