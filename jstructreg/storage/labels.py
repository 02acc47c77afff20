"""Group labels as JSON and arrays."""

import datetime
import warnings
from typing import Any

import numpy as np

from jstructreg.penalties.groups import Labels


def describe(groups: Labels) -> dict[str, Any]:
    """The sorted labels, and each column's place among them."""
    labels: Any = np.asarray(groups)[np.unique(groups.codes, return_index=True)[1]]
    if labels.dtype.kind in "OTV":
        try:
            labels = [_describe(label) for label in labels.tolist()]
        except TypeError as error:
            message = f"{error}, so each group is saved as its label's place in sorted order"
            warnings.warn(message, stacklevel=1)
            labels = np.arange(groups.count)
    return {"labels": labels, "codes": groups.codes}


def rebuild(content: dict[str, Any]) -> Labels:
    labels = content["labels"]
    if isinstance(labels, list):
        labels = np.fromiter(map(_rebuild, labels), object)
    return Labels(labels[content["codes"]])


def _describe(label: Any) -> Any:
    if isinstance(label, np.generic):
        return {"numpy": label.dtype.str, "value": _describe(label.item())}
    if type(label) in (bool, int, float, str):
        return label
    if isinstance(label, tuple):
        return [_describe(part) for part in label]
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if isinstance(label, datetime.datetime):
        return {"datetime": label.isoformat()}
    if isinstance(label, datetime.date):
        return {"date": label.isoformat()}
    raise TypeError(f"a file cannot hold group labels of the class {type(label).__name__}")


def _rebuild(content: Any) -> Any:
    match content:
        case {"numpy": dtype, "value": value}:
            return np.array(_rebuild(value), dtype)[()]
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"datetime": text}:
            return datetime.datetime.fromisoformat(text)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case list():
            return tuple(map(_rebuild, content))
    return content
