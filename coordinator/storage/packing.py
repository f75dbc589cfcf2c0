"""Halves the history's size, by storing the phrases that every row has as one character each.

JSON cannot contain these control characters, so nothing is lost. The stored columns are named
`packed_*`. Virtual columns under the plain names give the whole text, in any SQLite client.

The phrases are part of the file format. Never change them: a new one needs a migration.
"""

_PHRASES = {
    "sent": ('{"type":"', '","to":"', '","operation_id":"', '","data":{'),
    "message": (
        '{"specversion":"1.0","id":"',
        '","subject":"',
        ',"operationid":"',
        '","causationid":"',
        '","traceparent":"00-',
    ),
    "state": (
        '{"outcome":"unknown","undo":"not due","result":null,"amount_cents":',
        '{"outcome":"succeeded","undo":"not due","result":',
        ',"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}',
        '},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":',
        '"amount_cents":',
    ),
    "instance": (
        ',"standing":{"status":"pending","unknown":["',
        ',"standing":{"status":"completed"},"ended":true',
        '"],"waiting_for":["',
        '"],"at_risk_cents":',
        '},"deadlines":{"timeout":1.0}',
        ',"armings":{"timeout":1},"starts":{"',
    ),
}
PAIRS = {
    column: [(phrase, chr(code)) for code, phrase in enumerate(phrases, 1)]
    for column, phrases in _PHRASES.items()
}
_MESSAGE_PAIRS = [(phrase.encode(), code.encode()) for phrase, code in PAIRS["message"]]


def pack(column: str, text: str) -> str:
    for phrase, code in PAIRS[column]:
        text = text.replace(phrase, code)
    return text


def pack_message(body: bytes) -> bytes:
    """Only for a record that is a message. Any other may hold any bytes, and is stored as it is."""
    for phrase, code in _MESSAGE_PAIRS:
        body = body.replace(phrase, code)
    return body
