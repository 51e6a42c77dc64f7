"""`steepest predict`."""
