"""Whether a point is the optimum, and whether there is one."""
