import asyncio

import pytest

from sagalab.shared.process import together


async def fail(error):
    raise error


async def end_slowly(ended, go=None, error=None):
    try:
        await asyncio.Event().wait()
    finally:
        await (go.wait() if go else asyncio.sleep(0))
        ended.append(True)
        if error:
            raise error


async def turns():
    for _ in range(10):
        await asyncio.sleep(0)


async def test_the_first_error_is_raised_once_the_others_have_ended():
    ended = []
    with pytest.raises(KeyError):
        await together(end_slowly(ended, error=ValueError()), fail(KeyError()), asyncio.sleep(0))
    assert ended and not asyncio.current_task().cancelling()
    await together()


async def test_an_error_while_stopping_does_not_replace_the_cancellation(caplog):
    ended = []
    task = asyncio.create_task(together(end_slowly(ended, error=KeyError("in the clean-up"))))
    await turns()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and ended and "in the clean-up" in caplog.text


async def test_a_cancellation_after_an_error_wins_and_cuts_no_clean_up_short():
    ended, go = [], asyncio.Event()
    task = asyncio.create_task(together(end_slowly(ended, go), fail(KeyError())))
    await turns()
    task.cancel()
    await turns()
    assert not task.done()
    go.set()
    await asyncio.wait([task])
    assert task.cancelled() and ended
