"""The operator's `background` and `preview`, on a service that knows of neither."""

import threading

from harness import WAIT

SETTINGS = """
include = ["shop.v1.Shop/Echo"]
tools.echo = { background = true, preview = "20KB" }
[tasks]
wait = "100ms"
"""


def test_a_background_method_has_an_hour_and_may_answer_with_50_mb(open_shop, host):
    shop, released = open_shop(), threading.Event()

    def answer(request, context):
        released.wait(WAIT)
        return type(request)(note="x" * request.count)

    shop.Echo = answer
    client = host(shop.config(SETTINGS)).client()
    task = client.call("shop__echo", count=50_000_000).value()
    _, _, time_remaining = shop.calls.wait(lambda _: True)
    assert time_remaining > 3500
    released.set()
    handle = client.call("plugbridge__get_task", task_id=task["task_id"], wait_seconds=WAIT).value()
    assert handle["size"] > 50_000_000
