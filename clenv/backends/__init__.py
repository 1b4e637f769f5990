"""What an API must provide, and a folder for each API."""
