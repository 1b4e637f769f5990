"""YAML or Python data to a validated Config. Nothing here needs a driver."""
