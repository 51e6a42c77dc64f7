"""The methods. Each is an iterator of points."""
