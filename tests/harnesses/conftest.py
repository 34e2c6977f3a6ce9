from tests.agents.conftest import _no_real_provider, _short_pauses  # noqa: F401
from tests.capabilities.workspaces import isolated  # noqa: F401
