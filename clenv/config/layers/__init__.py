"""Several trees to one: `extends`, profiles and overrides."""
