"""Where time goes: `Env.profile()` and CLENV_TRACE."""
