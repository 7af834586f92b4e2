"""The count by user against a shared cap, and the wait for room among unread answers."""

import asyncio

import pytest

from plugbridge.core import unread
from plugbridge.core.errors import CallError
from plugbridge.core.shares import Hold, Shares

ADA, BOB, CAT, EVE = ("acme", "ada"), ("acme", "bob"), ("acme", "cat"), ("other", "eve")
MB = 1000 * 1000


def room(shares, user):
    return max((amount for amount in range(201) if shares.has_room(user, amount)), default=None)


def test_a_user_gets_half_and_a_tenant_three_quarters():
    shares = Shares(lambda: 100)
    for user, share in [(ADA, 50), (BOB, 25), (CAT, 0), (EVE, 25), (("third", "ada"), 0)]:
        assert room(shares, user) == share
        shares.add(user, share)


def test_what_a_user_holds_past_their_share_takes_nothing_from_others():
    shares = Shares(lambda: 100)
    with Hold(shares, ADA) as hold:
        hold.set(1000)
        assert [room(shares, user) for user in (ADA, BOB, EVE)] == [None, 25, 50]
        assert hold.take(900)
    assert room(shares, ADA) == 50


def test_the_counts_stay_right_when_a_reload_changes_the_cap():
    caps = [100]
    shares = Shares(lambda: caps[-1])
    with Hold(shares, ADA) as hold:
        assert hold.take(50)
        caps.append(20)
        assert [room(shares, user) for user in (ADA, BOB)] == [None, 5]
    assert room(shares, BOB) == 10


def test_answers_of_known_size_take_turns_within_the_share():
    answers, order = unread.Unread(lambda: 4 * MB), []

    async def answer(number):
        with unread.Answering(answers, ADA):
            await unread.reserve(MB)
            order.append((number, answers.held_by(ADA)))
            await asyncio.sleep(0)

    async def burst():
        await asyncio.gather(*map(answer, range(10)))

    asyncio.run(asyncio.wait_for(burst(), 5))
    assert [number for number, _ in order] == list(range(10))
    assert max(held for _, held in order) == 2 * MB
    assert answers.held_by(ADA) == 0


def test_a_background_call_is_not_held_to_the_request_that_began_it():
    answers = unread.Unread(lambda: MB)
    answers.add(ADA, MB)

    async def background():
        return unread.is_full()

    async def request():
        with unread.Answering(answers, ADA):
            assert unread.is_full()
            task = asyncio.create_task(background())
        return await task

    assert asyncio.run(request()) is False


@pytest.mark.anyio
async def test_a_wait_ends_when_a_colleague_frees_the_tenants_share():
    answers = unread.Unread(lambda: 4 * MB)
    answers.add(ADA, 2 * MB)
    answers.add(BOB, MB)
    asyncio.get_running_loop().call_soon(answers.add, ADA, -2 * MB)
    await answers.wait(Hold(answers, BOB), MB, timeout=1)
    assert answers.held_by(BOB) == 2 * MB


@pytest.mark.anyio
async def test_a_small_answer_goes_on_when_the_large_one_before_it_gives_up():
    answers = unread.Unread(lambda: 4 * MB)
    answers.add(ADA, 3 * MB)
    large = asyncio.create_task(answers.wait(Hold(answers, ADA), 2 * MB, timeout=0.05))
    small = asyncio.create_task(answers.wait(Hold(answers, ADA), 1, timeout=1))
    asyncio.get_running_loop().call_soon(answers.add, ADA, -2 * MB)
    with pytest.raises(CallError, match="unread"):
        await large
    await small
    assert answers.held_by(ADA) == MB + 1
