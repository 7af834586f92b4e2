"""Spending while another program holds the SQLite file's lock."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from harness import WAIT
from harness.books import codes_of, configuration, open_books
from plugbridge.quotas import budget as budget_module
from plugbridge.state import check_state
from plugbridge.state.sqlite import database as sqlite_module


@pytest.mark.anyio
@pytest.mark.parametrize("opened", [False, True])
async def test_calls_on_a_locked_file_share_one_wait(tmp_path, opened, monkeypatch):
    monkeypatch.setattr(sqlite_module, "LOCK_TIMEOUT", 0.5)
    monkeypatch.setattr(budget_module, "RETRY_INTERVAL", 0.05)
    async with open_books(tmp_path) as books:
        await check_state(configuration(tmp_path))
        if opened:
            await books.priced()
        with closing(sqlite3.connect(tmp_path / "plugbridge-spending.sqlite")) as other:
            other.execute("BEGIN IMMEDIATE")
            await check_state(configuration(tmp_path))  # A lock does not stop a start.
            async with asyncio.timeout(WAIT):  # One wait after another would take longer.
                count = int(2 * WAIT / sqlite_module.LOCK_TIMEOUT)
                assert await codes_of(books.priced, count) == {"unavailable"}
        await books.priced()
        await books.comes_to(14 if opened else 7)
