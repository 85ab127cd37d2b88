"""Writes a report's files, and replaces only what a previous report left unchanged."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from rhucrl.errors import InputError
from rhucrl.runs.files import to_json, write_atomically, write_text

MANIFEST = ".rhucrl-report.json"
MANIFEST_FORMAT = 1

Manifest = set[tuple[str, str]]  # the name and digest of each file that a report wrote


def write_files(out: Path, files: Mapping[str, bytes]) -> None:
    """`files` are named relative to `out`. If one would replace a user's file, none is written."""
    previous = _read_manifest(out)
    unchanged = {name for name, digest in previous if _is_unchanged(out, name, digest)}
    for name in files:
        _check_writable(out, name, unchanged)
    entries = {(name, _compute_digest(content)) for name, content in files.items()}
    out.mkdir(parents=True, exist_ok=True)
    _write_manifest(out, previous | entries)  # so that an interrupted report can be repeated
    for name, content in files.items():
        (out / name).parent.mkdir(exist_ok=True)
        with write_atomically(out / name) as file:
            file.write(content)
    for stale in unchanged - files.keys():
        (out / stale).unlink()
    _write_manifest(out, entries)


def _check_writable(out: Path, name: str, unchanged: set[str]) -> None:
    path = out / name
    if name not in unchanged and (path.exists() or path.is_symlink()):
        raise InputError(
            f"{path} would be overwritten, but `rhucrl report` didn't write it, or it was "
            "edited since; move it, or choose another directory for the report"
        )
    for parent in path.parents:
        if parent.exists() and not parent.is_dir():
            raise InputError(f"{parent} is a file, and the report needs it to be a directory")


def _is_unchanged(out: Path, name: str, digest: str) -> bool:
    path = out / name
    inside = path.resolve().is_relative_to(out.resolve())
    return inside and path.is_file() and _compute_digest(path.read_bytes()) == digest


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_manifest(out: Path) -> Manifest:
    path = out / MANIFEST
    if not path.exists():
        return set()
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] == MANIFEST_FORMAT:
            return {(str(name), str(digest)) for name, digest in manifest["files"]}
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path} is damaged; choose another directory for the report") from None
    raise InputError(f"{path} was written by a later version of rhucrl; upgrade it")


def _write_manifest(out: Path, entries: Manifest) -> None:
    write_text(out / MANIFEST, to_json({"format": MANIFEST_FORMAT, "files": sorted(entries)}))
