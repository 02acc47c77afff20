"""A tree of dictionaries, lists and arrays as one ``.npz``: a JSON header that names its arrays."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO

import jax
import numpy as np

FORMAT = "jstructreg"
VERSION = 1


def write(path: str, content: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}

    def referring(node: Any, *place: Any) -> Any:
        if isinstance(node, dict):
            return {key: referring(child, *place, key) for key, child in node.items()}
        if isinstance(node, list):
            return [referring(child, *place, index) for index, child in enumerate(node)]
        if not isinstance(node, np.ndarray | np.generic | jax.Array):
            return node
        name, array = "/".join(map(str, place)), np.asarray(node)
        if array.dtype.kind in "OTV":
            raise TypeError(f"the result's {name} holds {array.dtype}, which a file cannot")
        arrays[name] = array
        return _reference(name, array)

    text = json.dumps({"format": FORMAT, **referring(content)})
    header = np.frombuffer(text.encode(), "uint8")
    with _replacing(path) as file:
        np.savez_compressed(file, format_version=np.int32(VERSION), header=header, **arrays)


def _reference(name: str, array: np.ndarray) -> dict[str, Any]:
    return {"array": name, "dtype": array.dtype.str, "shape": list(array.shape)}


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[BinaryIO]:
    """A new file, which takes the place and the permissions of the old once it is on the disk."""
    target = os.path.realpath(path)
    folder, exists = os.path.dirname(target), os.path.exists(target)
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"cannot save {path}: there is no folder {folder}")
    if exists and not os.path.isfile(target):
        raise OSError(f"cannot save {path}: it exists, and is not an ordinary file")
    temporary = os.path.join(folder, f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            if exists:
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)


def read(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        with _reading(path):
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            version = arrays["format_version"].item()
            is_newer = version > VERSION
        if is_newer:
            raise ValueError(
                f"{path} has format version {version}, which is newer than the {VERSION} that this "
                "release reads; upgrade jstructreg"
            )

        def resolved(node: dict[str, Any]) -> Any:
            if "array" not in node:
                return node
            array = arrays[node["array"]]
            if _reference(node["array"], array) != node:
                raise ValueError(f"its {node['array']} is not as its header says")
            return array

        with _reading(path):
            content = json.loads(arrays["header"].tobytes(), object_hook=resolved)
            if (content["format"], version) != (FORMAT, VERSION):
                raise ValueError(f"its format is {content['format']!r}, version {version}")
    return content


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    """Damage comes out of zipfile, zlib and NumPy's parser as a dozen kinds of exception."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise damaged(path, error) from error


def damaged(path: str, cause: Exception) -> ValueError:
    return ValueError(
        f"{path} is damaged, or was not written by jsr.save ({type(cause).__name__}: {cause})"
    )
