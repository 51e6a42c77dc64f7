"""The one loop, its update rules, step sizes and result. NumPy only."""
