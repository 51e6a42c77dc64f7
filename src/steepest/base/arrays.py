"""Names for the kinds of array, and the precision of their numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Index = NDArray[np.int64]
Mask = NDArray[np.bool_]
#: An array of whatever type the user's data has.
Values = NDArray[Any]

EPSILON = float(np.finfo(np.float64).eps)
