"""Open environments, and the handles to them."""
