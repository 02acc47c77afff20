"""A tidy table that needs no data-frame package."""

from typing import Any

import numpy as np

_SHOWN = 40


class Table(dict[str, Any]):
    """Columns by name. ``pandas.DataFrame(table)`` and ``polars.DataFrame(table)`` accept it."""

    def __repr__(self) -> str:
        length = len(next(iter(self.values())))
        columns = []
        for name, values in self.items():
            cells = [name, *(_cell(value) for value in values[:_SHOWN])]
            columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
        lines = ["  ".join(row) for row in zip(*columns, strict=True)]
        return "\n".join(lines + [f"... {length - _SHOWN} more rows"] * (length > _SHOWN))


def _cell(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)
