"""Formats numbers and identifiers for pages, tables and figures."""

import math
import re

UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
DISPLAY_NAMES = {
    "rhucrl": "RH-UCRL",
    "hucrl": "H-UCRL",
    "maximin_mb": "Maximin-MB",
    "maximin_mf": "Maximin-MF",
    "epopt": "EPOpt",
    "half_cheetah": "HalfCheetah",
    "bang_bang": "Bang-bang",
    "cartpole": "CartPole",
    **{name: name.upper() for name in ("sac", "rarl", "rap", "lspi", "rlspi", "gp")},
}


def sanitize_text(value: object) -> str:
    """File names may hold characters that neither XML nor UTF-8 can encode."""
    return UNPRINTABLE.sub("\ufffd", str(value))


def format_name(name: str) -> str:
    """A snake_case identifier as words. Import paths, file names and symbols stay as they are."""
    if not re.fullmatch(r"[a-z][a-z0-9_ ]+", name):
        return name
    return DISPLAY_NAMES.get(name, name.replace("_", " ").capitalize())


def format_number(value: float, reference: float = 0) -> str:
    """About four significant digits, and no more decimals than `reference` gets."""
    magnitude = max(abs(value), abs(reference))
    if magnitude == 0:
        return "0"
    if not 1e-3 <= magnitude < 1e9:
        return f"{value:.3g}".replace("-", "−")
    decimals = max(0, 3 - max(math.floor(math.log10(magnitude)), 0)) + (magnitude < 0.1)
    return f"{value:,.{decimals}f}".replace("-", "−")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def format_setting(value: object) -> str:
    """In the command line's syntax."""
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.3g} s"


def describe_adversary(name: str, strength: float | None = None) -> str:
    if name == "none":
        return "without an adversary"
    return f"against {name}" + (f" at strength {strength:g}" if strength else "")


def slugify(text: str) -> str:
    """A part of a file name that is safe on every system, and in LaTeX."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:80].strip("-")


def compute_sort_key(label: str) -> list[str | float]:
    """Compares the numbers in `label` as numbers: 64 comes before 128."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?)", label)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
