"""Files to Config: strict YAML, models and located errors. Nothing here needs a driver."""
