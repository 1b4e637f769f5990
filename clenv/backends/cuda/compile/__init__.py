"""A snapshot to code that the driver loads. Nothing here needs a driver."""
