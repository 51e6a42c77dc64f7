"""Seeded sweeps that look for a false verdict. The tests run a slice of each."""
