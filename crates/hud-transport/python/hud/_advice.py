"""Warnings about what is probably a mistake, which every rollout would otherwise repeat."""

import logging
from functools import lru_cache

# A rollout's subprocess passes what is logged here on to its host.
logger = logging.getLogger("hud")


@lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    logger.warning("%s", message)
