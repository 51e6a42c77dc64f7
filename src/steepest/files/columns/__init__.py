"""From the text of cells to columns of values."""
