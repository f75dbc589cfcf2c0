"""What a holder answers for its whole saga type while a partition is not as it should be."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from library import Loan
from stores import write_store

from sagalab.coordinator.admin import whole_type
from sagalab.coordinator.admin.endpoints import answer
from sagalab.coordinator.cluster.layout import Layout
from sagalab.coordinator.core.records import Checkpoint
from sagalab.shared import SagalabError
from sagalab.shared.database import reading
from sagalab.shared.jetstream.rpc import NoAnswer
from sagalab.shared.partitions import Partition


def holder_of(number, counts, *, is_settled=True):
    layout = Layout({})
    layout.counts, layout.is_settled, layout.refresh = counts, is_settled, Mock()
    return Mock(saga=Loan, layout=layout, store=Mock(partition=Partition("loan", number)))


@pytest.fixture
def ask(monkeypatch):
    monkeypatch.setattr(whole_type, "ask", asked := AsyncMock())
    return asked


async def test_a_holder_that_has_yet_to_read_its_outbox_does_not_say_that_all_is_forwarded(
    tmp_path,
):
    holder = holder_of(0, [2])
    holder.stall, holder.outbox.unsent_forwards = None, set()
    holder.processor.reader.checkpoint = Checkpoint(5)
    holder.processor.reader.extent = AsyncMock(return_value=SimpleNamespace(last_seq=5))
    with reading(write_store(tmp_path, Loan, [])) as holder.store.reader:
        for holder.is_driving in (True, False):
            assert await answer(holder, "drain", {"partition": 0}) is holder.is_driving


async def test_a_query_waits_for_the_first_holder_of_a_new_partition(ask):
    ask.side_effect = [False, NoAnswer("nobody"), False, True]
    assert await answer(holder_of(0, [1, 2], is_settled=False), "armed", {"name": "x"})
    ask.side_effect = [False, NoAnswer("nobody")]
    with pytest.raises(NoAnswer, match="partition 1 of loan"):
        await answer(holder_of(0, [1, 2]), "armed", {"name": "x"})


async def test_a_command_that_one_partition_refuses_says_that_the_others_were_asked(ask):
    ask.side_effect = [{"pruned": 3}, SagalabError("a reset is still replaying")]
    with pytest.raises(SagalabError, match=r"^partition 1: a reset .*others may have done it"):
        await answer(holder_of(0, [2]), "prune", {})


async def test_a_later_partition_never_answers_as_if_it_were_the_only_one(ask):
    """An empty node has taken partition 0 after the broker was lost, and says that there is one."""
    ask.return_value = {"holder": "the empty node"}
    assert await answer(holder_of(1, [1]), "status", {}) == ask.return_value
    assert ask.call_args.args[2].arguments["partition"] == 0
