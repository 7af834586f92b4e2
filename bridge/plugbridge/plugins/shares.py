"""Who may take one more of a plugin's places. A place is held until the work in it has stopped."""

from collections.abc import Sequence

from plugbridge.core.fair_table import User
from plugbridge.plugins.replica import Replica, most_of


def plugin_has_room(serving: Sequence[Replica], old: Sequence[Replica], in_background: bool) -> bool:
    """Work on `old` replicas, which a reload or a replacement left running, takes places from the `serving`.

    Those keep a quarter of their places all the same, so that old work cannot stop quick calls.
    """
    everywhere = [*serving, *old]
    if in_background and sum(each.in_background for each in everywhere) >= _background_places(serving):
        return False
    if not old:
        return True
    places = sum(each.capacity for each in serving)
    free = max(places - sum(each.load for each in old), places - most_of(places), 1)
    return sum(each.load for each in serving) < free


def is_within_share(
    user: User, serving: Sequence[Replica], old: Sequence[Replica], in_background: bool
) -> bool:
    """A user may hold three quarters of the places, and three quarters of those for background calls."""
    everywhere = [*serving, *old]
    quick = sum(each.held_by(user, in_background=False) for each in everywhere)
    background = sum(each.held_by(user, in_background=True) for each in everywhere)
    answering = [each for each in serving if each.responsive] or serving
    share = most_of(sum(each.capacity for each in answering))
    if not in_background:
        # With only two places, a user's own task would otherwise shut out their quick calls.
        return not quick or quick + background < share
    if any(not each.responsive and each.users == {user} for each in everywhere):
        # Their task has blocked one replica, and their next would block another.
        return False
    return quick + background < share and background < most_of(min(share, _background_places(serving)))


def _background_places(replicas: Sequence[Replica]) -> int:
    return sum(most_of(each.capacity) for each in replicas)
