"""Directory names for a sweep's jobs, such as `algorithm=sac,adversary.strength=0.1`."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from rhucrl.config.assignments import PATH_KEYS
from rhucrl.settings.identity import compute_short_hash
from rhucrl.settings.serialization import infer_types

MAX_NAME_BYTES = 200  # file systems allow 255


def create_job_names(swept_values: Sequence[dict[str, Any]]) -> list[str]:
    """A name for each job's swept values. Names that would collide or be too long get a hash."""
    names = [
        ",".join(f"{key}={_format_value(key, value)}" for key, value in values.items()) or "run"
        for values in swept_values
    ]
    counts = Counter(name.lower() for name in names)
    for index, (name, values) in enumerate(zip(names, swept_values, strict=True)):
        prefix = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
        if counts[name.lower()] > 1 or prefix != name:
            names[index] = f"{prefix}-{compute_short_hash(infer_types(values))}"
    return names


def _format_value(key: str, value: Any) -> str:
    text = PurePath(value).name.removesuffix(".yaml") if key in PATH_KEYS else str(value)
    return re.sub(r"[^\w.+-]+", "_", text).strip("_")
