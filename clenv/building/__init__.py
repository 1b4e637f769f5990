"""Programs as frozen text: snapshots of their sources and headers."""
