"""A node's role, by scripts. Each line changes what the node has seen, and gives its next move."""

from itertools import product

import pytest

from sagalab.coordinator.cluster.role import (
    Action,
    Holding,
    Readiness,
    Seen,
    Successor,
    Tenure,
    next_move,
    successor,
)

SCRIPTS = {
    "an empty node joins a trimmed journal, and takes over": """
        OTHER_STORE CUT_OFF  -> LOAD_SNAPSHOT: catching up
        BEHIND               -> FOLLOW: catching up
        CURRENT              -> FOLLOW
        NOBODY BEHIND        -> FOLLOW: catching up
        CURRENT              -> TAKE_LEASE
    """,
    "a standby leaves the shared store to its holder": """
        SAME_STORE BEHIND    -> WAIT
        NOBODY               -> FOLLOW: catching up
        CURRENT              -> TAKE_LEASE
    """,
    "older code follows, and never takes over": """
        OTHER_STORE CURRENT stored_version=2 -> FOLLOW: the holder runs saga version 2
        NOBODY_FOR_LONG                      -> FOLLOW: the holder runs saga version 2
        version=3                            -> TAKE_LEASE
    """,
    "a store that lacks entries lets a better one go first": """
        OTHER_STORE STRANDED -> WAIT: the journal does not go on
        NOBODY               -> WAIT: the journal does not go on
        NOBODY_FOR_LONG      -> TAKE_LEASE: the journal does not go on
    """,
    "after a lost lease the last holder goes first": """
        NOBODY CURRENT is_lease_blank=1 -> FOLLOW
        has_last_word=1                 -> TAKE_LEASE
        STRANDED                        -> TAKE_LEASE: the journal does not go on
    """,
    "a partition that another node follows is left alone until it is vacant": """
        OTHER_STORE BEHIND is_chosen_to_follow=0 -> WAIT: another node follows
        CUT_OFF                                  -> WAIT: another node follows
        NOBODY                                   -> LOAD_SNAPSHOT: catching up
    """,
    "a node does not take back what it has just handed over": """
        NOBODY CURRENT is_yielding=1 has_last_word=1 -> FOLLOW
        is_yielding=0                                -> TAKE_LEASE
    """,
}


def change_of(word):
    if word in Tenure.__members__:
        return {"tenure": Tenure[word]}
    if word in Readiness.__members__:
        return {"readiness": Readiness[word]}
    name, value = word.split("=")
    return {name: int(value)}


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(name):
    seen = Seen(None, None)
    for line in SCRIPTS[name].strip().splitlines():
        words, expected = line.split("->")
        for word in words.split():
            seen = seen._replace(**change_of(word))
        action, _, obstacle = expected.strip().partition(": ")
        move = next_move(seen)
        assert (move.action.name, bool(move.obstacle)) == (action, bool(obstacle)), line
        assert (move.obstacle or "").startswith(obstacle), line


def test_no_node_takes_a_held_lease_or_one_that_it_could_first_catch_up_for():
    for facts in product(Tenure, Readiness, (1, 2), (1, 2), *[(False, True)] * 4):
        if next_move(seen := Seen(*facts)).action is Action.TAKE_LEASE:
            assert seen.tenure in (Tenure.NOBODY, Tenure.NOBODY_FOR_LONG)
            assert seen.readiness in (Readiness.CURRENT, Readiness.STRANDED)
            assert seen.version >= seen.stored_version


@pytest.mark.parametrize(
    ("seen", "chosen"),
    [
        (Holding(is_other_store_ready=True), None),
        (Holding(is_store_failing=True), None),
        (Holding(is_store_failing=True, is_other_store_ready=True), Successor.WORKING_STORE),
        (Holding(lacks_entries=True, is_other_store_ready=True), Successor.COMPLETE_STORE),
        (Holding(is_offer_taken=True), Successor.LESS_BUSY),
        (Holding(is_offer_taken=True, has_loss=True), None),
    ],
)
def test_a_holder_hands_over(seen, chosen):
    assert successor(seen) is chosen
