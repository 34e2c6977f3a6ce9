"""The provider of `--runtime native` and `--runtime native://IMAGE`."""

from hud._command_errors import BadInput
from hud.eval.cli.inputs.images import run_on_engine
from hud.eval.common.circumstances import circumstances
from hud.eval.providers.native import NativeRuntime


def native_provider(runtime: str) -> NativeRuntime:
    """Make it, and enter it once, so that what would fail each rollout is refused before any."""
    _, has_image, image = runtime.partition("://")
    try:
        provider = NativeRuntime(image if has_image else None)
    except (OSError, ValueError) as error:
        raise BadInput(str(error)) from None

    async def enter() -> None:
        async with provider:
            pass

    if not circumstances().reserved:  # Ray's workers are on machines of their own.
        run_on_engine(enter(), BadInput)
    return provider
