"""What the console's page reads. It lists and calls tools at /mcp, as any client does."""

import dataclasses
import time
from collections.abc import Callable
from importlib.metadata import version
from itertools import islice
from typing import Annotated, Any

import msgspec
from starlette.requests import Request

from plugbridge.admin.confined import SightOf
from plugbridge.admin.console.activity import MAX_ROWS, Activity
from plugbridge.admin.console.calls import CallRoutes
from plugbridge.admin.console.plugins import load_failures
from plugbridge.admin.guard import AdminRoute
from plugbridge.approvals import Approvals
from plugbridge.config import Config
from plugbridge.core.call import Call, Caller
from plugbridge.core.errors import CallError, cancelled_by_admin
from plugbridge.history.writer import History
from plugbridge.own_tools.definition import BRIDGE
from plugbridge.plugins.registry import Registry
from plugbridge.quotas.budget import Budget
from plugbridge.tasks.results import Results
from plugbridge.tasks.tasks import Tasks
from plugbridge.telemetry.log import log, watch_output
from plugbridge.telemetry.records import Recorder

# Small enough to encode in a few milliseconds.
SAVED_PIECE_BYTES = 2**20

Offset = Annotated[int, msgspec.Meta(ge=0)]


@dataclasses.dataclass
class ConsoleRoutes:
    config: Callable[[], Config]
    is_ready: Callable[[], bool]
    reload_error: Callable[[], str]
    sight_of: SightOf
    cancel: Callable[[Call], None]
    registry: Registry
    recorder: Recorder
    history: History
    tasks: Tasks
    approvals: Approvals
    budget: Budget
    activity: Activity

    def __post_init__(self) -> None:
        self._version = version("plugbridge")
        self.recorder.readers.append(self.activity.record)
        watch_output(self.activity.hear)

    def routes(self) -> list[AdminRoute]:
        return [
            ("GET", "bridge", self._overview),
            ("GET", "activity", self._running),
            *CallRoutes(self.activity, self.history).routes(),
            ("GET", "results/{id}", self._result),
            ("POST", "calls/{id}/cancel", self._cancel_call),
            ("POST", "tasks/{id}/cancel", self._cancel_task),
            ("GET", "spending", self._spending),
        ]

    async def _overview(self, request: Request, caller: Caller) -> Any:
        config = self.config()
        return {
            "version": self._version,
            "ready": self.is_ready(),
            "is_reloading": self.registry.is_reloading,
            "failures": load_failures(self.sight_of(caller), self.registry, self.reload_error()),
            "time": time.time(),
            "tenant": caller.tenant,
            "user": caller.user,
            "user_name": caller.user_name,
            "is_confined": caller.view is not None,
            "has_auth": config.auth is not None,
            "has_history": config.history is not None,
            "has_budget": config.budget is not None,
            "keeps_contents": self.activity.keeps_contents,
            "approvals": await self._count_approvals(caller),
        }

    async def _count_approvals(self, caller: Caller) -> int | None:
        """None while the store is down, which must not look like a lost bridge."""
        try:
            waiting = await self.approvals.waiting()
        except CallError:
            return None
        return sum(caller.sees(each.origin.tool) for each in waiting)

    async def _running(self, request: Request, caller: Caller) -> Any:
        # The bridge's own tools are left out. One that waits for a task would look like a second run of it.
        recordings = (
            each
            for each in self.recorder.running.values()
            if each.plugin != BRIDGE and caller.sees(each.name)
        )
        running = [
            {
                "id": each.id,
                "started": each.began,
                "tenant": each.caller.tenant,
                "user": each.caller.user,
                "user_name": each.caller.user_name,
                "name": each.name,
                "correlation_id": each.caller.correlation_id,
            }
            for each in islice(recordings, MAX_ROWS)
        ]
        # Calls and the chart are in memory, and are most wanted when the store is down.
        tasks, problem = [], None
        try:
            tasks = await self.tasks.running(lambda origin: caller.sees(origin.tool), MAX_ROWS)
        except CallError as error:
            problem = error.message
        return {
            "running": running,
            "tasks": [
                {
                    "id": task.id,
                    "started": task.created,
                    "tenant": task.origin.tenant,
                    "user": task.origin.user,
                    "user_name": task.origin.user_name,
                    "name": task.origin.tool,
                    "correlation_id": task.origin.correlation_id,
                    "status": task.status,
                    "progress": task.progress,
                }
                for task in tasks
            ],
            "tasks_problem": problem,
            "chart": None if caller.view else self.activity.chart(),
        }

    async def _result(self, request: Request, caller: Caller) -> Any:
        """A large piece of a stored result. As at /mcp, an admin may read only their own."""
        offset = msgspec.convert(request.query_params.get("offset", 0), Offset, strict=False)
        id = request.path_params["id"]
        text, next_offset = await Results(self.tasks.storage).read(id, caller, offset, SAVED_PIECE_BYTES)
        return {"text": text, "next_offset": next_offset}

    async def _cancel_call(self, request: Request, caller: Caller) -> Any:
        recording = self.recorder.running.get(request.path_params["id"])
        if recording is None or recording.call is None or not caller.sees(recording.name):
            raise CallError("not_found", "That call is no longer running.")
        log.info("%s cancelled a call of %s", caller.user, recording.name)
        self.cancel(recording.call)
        return {}

    async def _cancel_task(self, request: Request, caller: Caller) -> Any:
        task = await self.tasks.find_running(request.path_params["id"])
        if task is None or not caller.sees(task.origin.tool):
            raise CallError("not_found", "That task is no longer running.")
        log.info("%s cancelled a task of %s", caller.user, task.origin.tool)
        task = await self.tasks.cancel(task.id, cancelled_by_admin(may_have_run=True))
        if task.status != "cancelled":
            raise CallError("not_found", "That task ended before it could be cancelled.")
        return {}

    async def _spending(self, request: Request, caller: Caller) -> Any:
        if caller.view:
            raise CallError("permission_denied", "A token that is confined to toolsets cannot see spending.")
        report = await self.budget.report()
        # Tenants come before users, and then whoever has spent most.
        report.sort(key=lambda each: (each.user is not None, -each.cost_micros, -each.tokens))
        refused = [each for each in report if self.budget.refuses(each)]
        others = [each for each in report if not self.budget.refuses(each)]
        return {"refused": refused, "others": others[:MAX_ROWS], "left_out": len(others[MAX_ROWS:])}
