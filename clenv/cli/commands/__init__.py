"""One module for each command, which holds a function of the same name."""
