"""A YAML loader for study files that preserves users' text.

A value becomes a number, a boolean or null only if it round-trips to the same text, and a key never does. So
007, 1.10, 12:30, 2024-01-05 and `no` stay text, which the schema converts where it wants a number or a boolean.
"""

import math
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import yaml

MAX_DEPTH, MAX_VALUE_COUNT = 30, 200_000  # after expanding aliases

_TAG_BY_KEYWORD = {"true": "bool", "false": "bool", "null": "null", "~": "null", "": "null", "<<": "merge"}


class UnsupportedYamlError(yaml.MarkedYAMLError):
    """Valid YAML that a study file does not support. Its `problem` includes the remedy."""


def parse_yaml(text: bytes | str) -> Any:
    """Parse `text`, converting only those scalars that round-trip.

    >>> parse_yaml("{speaker: [007, 7, 1.10, 1.5], consent: [yes, true], 1: null}")
    {'speaker': ['007', 7, '1.10', 1.5], 'consent': ['yes', True], '1': None}
    """
    return yaml.load(text, _StudyLoader)


class _StudyLoader(yaml.SafeLoader):
    """A safe loader that rejects tags, recursive aliases, duplicate keys and oversized documents."""

    def __init__(self, text: bytes | str) -> None:
        super().__init__(text)
        self._depth = 0
        self._node_sizes: dict[yaml.Node, tuple[int, int]] = {}  # (depth, value count) of each composed node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode:
            return f"tag:yaml.org,2002:{_infer_scalar_tag(value) if implicit[0] else 'str'}"
        return super().resolve(kind, value, implicit)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()

        def create_error_at_node(problem: str) -> UnsupportedYamlError:
            return UnsupportedYamlError(problem=problem, problem_mark=event.start_mark)

        depth_message = f"this is nested more than {MAX_DEPTH} levels deep. Check the brackets and the indentation."
        if getattr(event, "tag", None) not in (None, "!!str", "tag:yaml.org,2002:str"):
            raise create_error_at_node(
                "a study file does not support tags. Remove it, or quote a value that starts with '!'."
            )
        if self._depth >= MAX_DEPTH:
            raise create_error_at_node(depth_message)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            child_sizes = [self._node_sizes[child] for child in _get_child_nodes(node)]
            child_depth = max((depth for depth, _ in child_sizes), default=0)
            self._node_sizes[node] = 1 + child_depth, 1 + sum(count for _, count in child_sizes)
            if isinstance(node, yaml.MappingNode):
                _check_mapping_keys(node)
        elif node not in self._node_sizes:
            raise create_error_at_node(f"*{event.anchor} is a recursive alias. Replace it with explicit values.")
        depth, value_count = self._node_sizes[node]
        if depth > MAX_DEPTH:
            raise create_error_at_node(depth_message)
        if value_count > MAX_VALUE_COUNT:
            raise create_error_at_node(
                f"this holds more than {MAX_VALUE_COUNT:,} values, after expanding aliases. Shorten it."
            )
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


def _infer_scalar_tag(text: str) -> str:
    """Return the YAML tag name of the unquoted scalar `text`. It is a number only if it round-trips."""
    for number_type in (int, float):
        with suppress(ValueError, OverflowError):
            number = number_type(text)
            if str(number) == text and math.isfinite(number):
                return number_type.__name__
    return _TAG_BY_KEYWORD.get(text, "str")


def _get_child_nodes(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_mapping_keys(node: yaml.MappingNode) -> None:
    """Reject non-scalar keys in `node`, and duplicate keys, of which PyYAML would silently keep the last."""
    seen_keys = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            problem = "a key must be plain text. Quote a key that contains brackets or braces."
            raise UnsupportedYamlError(problem=problem, problem_mark=key.start_mark)
        if key.value in seen_keys:
            raise UnsupportedYamlError(
                problem=f"the key {key.value!r} occurs twice. Remove one.", problem_mark=key.start_mark
            )
        seen_keys.add(key.value)
