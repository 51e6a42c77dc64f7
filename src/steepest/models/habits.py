"""What a model file notes about the table that it was fitted on, under the key "table".

Without it, new rows could be misread in silence: -999 as a number, or one column as its neighbour.
"""

import json
from pathlib import Path
from typing import NamedTuple


class Habits(NamedTuple):
    """The table's own spellings of a missing value, and its width if it had no header."""

    missing: list[str] | None = None
    width: int | None = None

    def added_to(self, model: str) -> str:
        """The text of a model file, with these in it."""
        document = json.loads(model) | {"table": self._asdict()}
        return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def read_habits(model: Path) -> Habits:
    """Those in a model file that has already loaded."""
    match json.loads(model.read_bytes()).get("table", Habits()._asdict()):
        case {"missing": list() | None as missing, "width": int() | None as width} if all(
            isinstance(spelling, str) for spelling in missing or ()
        ):
            return Habits(missing, width)
    raise ValueError(f"The model file {model} is damaged: its key 'table' cannot be read.")
