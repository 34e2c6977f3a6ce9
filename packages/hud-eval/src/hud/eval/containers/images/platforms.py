"""Platforms as Docker names them."""

_ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386", "armhf": "arm"}


def parts_of(platform: str) -> tuple[str, str, str]:
    """Split a platform such as `linux/arm/v7` or `aarch64` into its system, architecture and variant."""
    architecture, _, variant = platform.lower().removeprefix("linux/").partition("/")
    return "linux", _ARCHITECTURES.get(architecture, architecture), variant
