"""A local page on which to watch descents. The page only draws; the library does the rest."""
