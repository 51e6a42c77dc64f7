"""The `steepest` command: parse, call, print."""
