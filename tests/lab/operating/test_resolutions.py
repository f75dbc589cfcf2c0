"""CSV files for `resolve`, as spreadsheets save them."""

import pytest

from sagalab.lab.operating.resolutions import read_resolutions
from sagalab.shared import SagalabError

HEAD = "id,step,outcome,evidence\n"
CLEAN = HEAD + 'p-1,payment,succeeded,"Café, line 4"\np-2,refund,confirmed,77\n'
FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\nid;step;outcome;evidence\n"
    "p-1;payment;succeeded;Café, line 4\np-2;refund;confirmed;77",
    "tabs": "id\tstep\toutcome\tevidence\n"
    "p-1\tpayment\tsucceeded\tCafé, line 4\np-2\trefund\tconfirmed\t77\n",
    "a title and empty rows": "Statement of May,,,\n,,,\n" + CLEAN + ",,,\n\n",
    "capitals, spaces and other columns": "Amount, Outcome, Saga ID, Step, Evidence,\n"
    '25.00, Succeeded, p-1 , Payment, "Café, line 4" ,\n9, CONFIRMED,p-2\u00a0,REFUND,77,\n',
}


@pytest.fixture
def read(tmp_path):
    def rows(content, **defaults):
        path = tmp_path / "r.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        found = read_resolutions(path, defaults)
        messages = [(row.saga_id, row.spelled(["payment", "refund"])) for row in found]
        return [(id, m.step, m.outcome, m.evidence) for id, m in messages]

    return rows


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_resolutions(read, form):
    assert read(FORMS[form]) == [
        ("p-1", "payment", "succeeded", "Café, line 4"),
        ("p-2", "refund", "confirmed", "77"),
    ]


def test_flags_fill_what_the_file_lacks(read):
    rows = read("id,outcome\np-1,failed\np-2,\n", step="payment", outcome="succeeded", evidence="x")
    assert rows == [("p-1", "payment", "failed", "x"), ("p-2", "payment", "succeeded", "x")]


REFUSALS = [
    ("", "r.csv has no heading row: it needs id, step, outcome and evidence"),
    (HEAD, "r.csv has no rows below its headings"),
    ("id,step,outcome\np-1,payment,failed", "no column evidence: add one, or give --evidence"),
    ("id,saga,step,outcome,evidence\n", "r.csv has two columns for id"),
    (CLEAN + "p-3,payment,,x", "r.csv, line 4: outcome must be given"),
    (CLEAN + "p-3,payment,paid,x", "line 4: outcome: Input should be 'succeeded', 'failed' or"),
    (CLEAN + "p-3,payment,failed,a, b", "line 4: it has more cells than the heading row"),
    (CLEAN + 'p-3,payment,failed,"open\np-4,payment,failed,x\n', "line 4: a quote is not closed"),
    (CLEAN + "p 3,payment,failed,x", "line 4: 'p 3' is not an id"),
    (CLEAN.encode("cp1252"), "r.csv is not UTF-8 text: save it as CSV UTF-8"),
    (b"\n" * 10_000_001, "the limit is 10 MB"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_one_mistake_refuses_the_whole_file(read, content, cause):
    with pytest.raises(SagalabError) as refusal:
        read(content)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("[" * 1000 + "]" * 1000, "nested more than 100 levels"),
        ("[" * 220 + "]" * 220, "nested more than 100 levels"),
        ("9" * 5000, "a number of more than 4,300 digits"),
    ],
    ids=["too deep to parse", "too deep for the log", "too long"],
)
def test_a_result_past_the_limits_is_refused_with_its_line(tmp_path, value, cause):
    path = tmp_path / "found.csv"
    path.write_text(f'id;step;outcome;evidence;result\np-1;payment;succeeded;x;{{"a": {value}}}\n')
    with pytest.raises(SagalabError, match=f"line 2: result: it .*{cause}"):
        read_resolutions(path, {})
