"""The file format, as pydantic models."""
