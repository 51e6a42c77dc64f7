"""Speed and memory, as ratios within one run. Start with `python -m benchmarks` from the root."""
