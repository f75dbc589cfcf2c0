"""A call counts as untouched only while none of its attempts can have reached the provider."""

from itertools import permutations

from sagalab.services.protocol.admission import NO_ATTEMPT, after_beginning, after_not_now


def test_no_order_of_two_processes_attempts_hides_one_that_is_open():
    # A commit whose outcome is unknown is made again. The attempt "b" never says `NotNow`.
    commits = [("a", after_beginning)] * 2 + [("a", after_not_now)] * 2
    commits += [("b", after_beginning)] * 2
    was_untouched = False
    for order in set(permutations(commits)):
        if [change for attempt, change in order if attempt == "a"][:2] != [after_beginning] * 2:
            continue
        state, begun = NO_ATTEMPT, set()
        for attempt, change in order:
            state = change(state, attempt)
            begun = begun | {attempt} if change is after_beginning else begun - {attempt}
            assert not (state == NO_ATTEMPT and begun), order
            was_untouched |= state == NO_ATTEMPT
    assert was_untouched
