"""Fits at many penalties and on many folds, which share their passes over the rows."""
