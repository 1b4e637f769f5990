"""Where time goes: `Env.profile()` and CLENV_TRACE."""

from clenv.runtime.profiling.ambient import trace_to
from clenv.runtime.profiling.profile import Profile
from clenv.runtime.profiling.spans import TimeStats

__all__ = ["Profile", "TimeStats", "trace_to"]
