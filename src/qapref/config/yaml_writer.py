"""Write a value of a study file as one line of YAML."""

import sys
from pathlib import Path
from typing import Any

import yaml

from qapref.config.yaml_loader import parse_yaml


def format_value(value: Any) -> str:
    """Return `value` as one line of flow-style YAML that `parse_yaml` reads back unchanged."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{format_value(key)}: {format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_value, value)) + "]"
    if isinstance(value, Path):
        value = str(value)
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    for style in (None, "'") if str(value).isprintable() else ('"',):  # double quotes escape a line break
        text = yaml.safe_dump(
            [value], default_flow_style=True, default_style=style, allow_unicode=True, width=sys.maxsize
        )
        if not isinstance(value, str) or parse_yaml(text) == [value]:
            break
    return text.strip()[1:-1]
