"""Writing files so that a crash leaves either the old content or the new."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


@contextmanager
def write_atomically(path: Path, backup: Path | None = None) -> Iterator[BinaryIO]:
    """A file that becomes `path` once it is complete on disk. The old one moves to `backup`."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if backup and path.exists():
            path.replace(backup)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as file:
        file.write(text.encode())


def is_intact_archive(path: Path) -> bool:
    """Whether `path` is a zip file whose checksums hold, as checkpoints and policies are."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except PermissionError:
        raise
    except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, EOFError):
        return False


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, with null for NaN and infinity, and a final newline."""
    return json.dumps(_replace_non_finite(value), indent=indent, allow_nan=False) + "\n"


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
