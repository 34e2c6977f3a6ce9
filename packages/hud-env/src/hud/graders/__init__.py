"""Turning an agent's work into a score."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from hud._names import lazy_names
from hud.protocol.errors import GraderUnavailableError
from hud.protocol.results import EvaluationResult, SubScore

__all__ = [
    "BashGrader",
    "EvaluationResult",
    "Grader",
    "GraderUnavailableError",
    "LLMJudgeGrader",
    "MathGrader",
    "SubScore",
    "SuiteGrader",
    "combine",
    "combine_all",
    "combine_any",
    "contains",
    "contains_all",
    "contains_any",
    "exact_match",
    "f1_score",
    "normalize",
    "numeric_match",
]

if TYPE_CHECKING:
    from hud.graders.base import Grader
    from hud.graders.bash import BashGrader
    from hud.graders.combining import combine, combine_all, combine_any
    from hud.graders.judge import LLMJudgeGrader
    from hud.graders.math import MathGrader
    from hud.graders.numeric import numeric_match
    from hud.graders.suite.grader import SuiteGrader
    from hud.graders.text import contains, contains_all, contains_any, exact_match, f1_score, normalize
else:
    if not find_spec("httpx2"):  # `import *` must work without the extras.
        __all__.remove("LLMJudgeGrader")
    if not find_spec("math_verify"):
        __all__.remove("MathGrader")
    if not find_spec("asyncssh"):
        __all__.remove("SuiteGrader")
    # Every server imports this package, and most use few of its graders.
    __getattr__ = lazy_names(
        globals(),
        {
            "hud.graders.base": ["Grader"],
            "hud.graders.bash": ["BashGrader"],
            "hud.graders.combining": ["combine", "combine_all", "combine_any"],
            "hud.graders.judge": ["LLMJudgeGrader"],
            "hud.graders.math": ["MathGrader"],
            "hud.graders.numeric": ["numeric_match"],
            "hud.graders.suite.grader": ["SuiteGrader"],
            "hud.graders.text": [
                "contains",
                "contains_all",
                "contains_any",
                "exact_match",
                "f1_score",
                "normalize",
            ],
        },
    )
