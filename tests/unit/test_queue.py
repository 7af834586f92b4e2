"""The queue in front of a plugin."""

import pytest

from plugbridge.config import Limits
from plugbridge.core.call import Call, Caller
from plugbridge.core.jsontext import Json
from plugbridge.core.target import Target
from plugbridge.plugins.queue import FairQueue


def call_of(tenant, user="user"):
    target = Target(kind="tool", plugin="p", name="t", own_name="t", timeout=1)
    return Call(target, Json({}), Caller(correlation_id="c", tenant=tenant, user=user))


@pytest.mark.anyio
async def test_a_user_who_may_not_start_a_call_holds_up_nobody():
    queue = FairQueue(Limits(), lambda call: call.caller.user != "ada")
    first, *_ = [queue.join(call_of("a", user), 10) for user in ("ada", "bob", "bob")]
    assert [ticket.user for ticket in iter(queue.next, None)] == ["bob", "bob"]
    queue.end_all()
    assert (first.turn.result(), len(queue)) == (None, 0)


@pytest.mark.anyio
@pytest.mark.parametrize("limits", [Limits(queue_calls=4), Limits(queue_size=40)])
async def test_a_tenant_that_floods_the_queue_neither_shuts_another_out_nor_goes_first(limits):
    queue = FairQueue(limits, lambda call: True)
    tickets = [queue.join(call_of(tenant), 10) for tenant in "aaaaab"]
    assert [n for n, ticket in enumerate(tickets) if ticket.turn.done()] == [3, 4]
    assert [ticket.tenant for ticket in iter(queue.next, None)] == list("abaa")
