"""The queue in front of a plugin."""

import pytest

from plugbridge.config import Limits
from plugbridge.plugin_edge.supervision.queue import FairQueue


@pytest.mark.anyio
@pytest.mark.parametrize("limits", [Limits(queue_calls=4), Limits(queue_size=40)])
async def test_a_tenant_that_floods_the_queue_neither_shuts_another_out_nor_goes_first(limits):
    queue = FairQueue(limits)
    tickets = [queue.join(tenant, "user", 10) for tenant in "aaaaab"]
    assert [n for n, ticket in enumerate(tickets) if ticket.turn.done()] == [3, 4]
    assert [ticket.tenant for ticket in iter(queue.next, None)] == list("abaa")
