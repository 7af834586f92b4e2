"""A package that runs on Python: the steps of `packaged/install.py`, run in a sandbox."""

from plugbridge.config.unpacked import PythonNeeds
from plugbridge.plugins.runners import StartFailed
from plugbridge.plugins.runners.dependencies import SUPPLIED
from plugbridge.plugins.runners.packaged.install import (
    WHAT,
    check_settings_file,
    command_in,
    fill,
    python_for,
)
from plugbridge.plugins.runners.packaged.plan import plan_for
from plugbridge.plugins.runners.sandbox.installers.request import Installed, Request
from plugbridge.plugins.runners.sandbox.installers.step import HOME
from plugbridge.plugins.runners.sandbox.installers.store import Made, Place, installation
from plugbridge.plugins.runners.sandbox.installers.uv import Uv
from plugbridge.plugins.runners.sandbox.installers.uv_settings import SOURCES, UvSettings
from plugbridge.plugins.runners.sandbox.machine import check_machine


async def install(request: Request, needs: PythonNeeds) -> Installed | None:
    """None if the bridge's own environment will do."""
    if not (plan := plan_for(request.config, needs, request.environment)):
        return None

    async def make(place: Place) -> Made:
        check_settings_file(request.environment)
        try:
            await check_machine()
        except StartFailed as error:
            reason = "has dependencies that are installed only in a sandbox, and it"
            raise StartFailed(f"{reason} {error}", error.quoted) from None
        uv = Uv(request, UvSettings(request, None), place)
        await uv.make_environment(await python_for(plan, uv.search_environment()))
        await uv.prepare([], [], cwd=HOME)
        await fill(plan, place.packages, place.notes, uv.run)
        return Made(interpreter=uv.interpreter)

    packages, made = await installation(request, WHAT, [plan.key(request.environment)], make, is_pinned=True)
    return Installed(
        command_in(packages / "bin", request.config.launch_command),
        request.environment_with(packages / "bin", without=SOURCES),
        made.interpreter,
        own_files=[packages, *(SUPPLIED if plan.kit_requirements else ())],
    )
