"""`steepest fit`."""
