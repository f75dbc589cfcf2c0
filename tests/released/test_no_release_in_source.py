"""Only the migrations know that there have been other releases."""

import re

from harness import REPOSITORY

MENTION = re.compile(
    r"(?<![\w.])0\.\d+\.\d+(?![\w.])"
    r"|\b(older|earlier|old|previous|newer|first|last|that) release\b"
    r"|\b(older|old|released) (coordinator|client|participant|sender)",
    re.IGNORECASE,
)


def test_no_source_file_outside_the_migrations_mentions_a_release():
    mentions = {}
    for package in ("coordinator", "services", "shared", "lab"):
        for path in (REPOSITORY / package).rglob("*"):
            if path.suffix in (".py", ".html", ".js"):
                # A phrase may be broken over the lines of a comment.
                found = MENTION.search(re.sub(r"\s+#?\s*", " ", path.read_text()))
                mentions[path.relative_to(REPOSITORY)] = found and found[0]
    mentioning = {path: words for path, words in mentions.items() if words}
    assert any("migrations" in path.parts for path in mentioning), "the pattern finds nothing"
    assert {str(p): words for p, words in mentioning.items() if "migrations" not in p.parts} == {}
