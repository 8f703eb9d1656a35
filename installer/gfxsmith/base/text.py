"""Parsing and formatting of names, booleans, sizes, durations and versions."""

import re


def parse_bool(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("expected true or false")
    return word in ("1", "true", "yes", "on")


def key_name(text: str) -> str:
    """Normalise a key: Flash_Attn is flash-attn, and head_dims is head-dims."""
    return text.strip().lower().replace("_", "-")


def format_size(count: float) -> str:
    return f"{count / 2**30:.1f} GB" if count >= 2**30 else f"{count / 2**20:.0f} MB"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def release_of(version: str) -> tuple[int, ...]:
    """Return a version's major and minor number."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
