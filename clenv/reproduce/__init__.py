"""Locks, provenance records and bundles."""
