"""The Hessian and its stand-ins, which turn a gradient into a step."""
