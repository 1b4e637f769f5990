"""Pure decisions: what a machine has, and which of it a config takes."""
