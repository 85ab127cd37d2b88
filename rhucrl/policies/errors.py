"""Errors that all policy loaders share."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rhucrl.errors import InputError


class UntrustedContentError(InputError):
    """A file needs a class or an operator that is not on the allowlist."""

    def __init__(self, file: object, name: str) -> None:
        super().__init__(file, name)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} needs {self.args[1]}, which is not on the allowlist, and loading it "
            "could run code. If you trust the file, set audit.trust_policy=true"
        )


def describe_error(error: Exception) -> str:
    """The type and the first line of the message."""
    return f"{type(error).__name__}: {error}".splitlines()[0]


@contextmanager
def report_load_errors(path: Path) -> Iterator[None]:
    """Convert whatever a parser raises on a malformed file to an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from error
    except Exception as error:
        raise InputError(f"can't load the policy {path}: {describe_error(error)}") from error


def check_archive(path: Path) -> None:
    """Verify the checksums. In a truncated file, zipfile may open an archive stored inside it."""
    with zipfile.ZipFile(path) as archive:
        if all(member.header_offset > 0 for member in archive.infolist()):
            raise zipfile.BadZipFile("its table of contents is missing")
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"bad checksum for {damaged}")
