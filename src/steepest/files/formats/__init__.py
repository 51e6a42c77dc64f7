"""Each format's reader, and the writers."""
