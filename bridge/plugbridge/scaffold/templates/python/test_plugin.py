import unittest

from plugin import plugin

from plugbridge_kit.testing import Harness


class TestPlugin(unittest.IsolatedAsyncioTestCase):
    async def test_add(self) -> None:
        async with Harness(plugin) as harness:
            reply = await harness.call("add", {"a": 2, "b": 3})
        self.assertEqual(reply.value, {"sum": 5})
