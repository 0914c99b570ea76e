"""One label rule per module. `config/label_rules.py` registers them, and `labels/dispatch.py` imports them by name.

A module defines `resolve_rule`, which returns the `ResolvedRule` for a corpus and attribute, and `SENTENCE`, which
describes the rule in the report. Unless the rule's scope is "edges", it also defines `compute_values`, which returns
the table of `clip` and `value` (and `rater`, to compare within raters) that the rule compares.
"""
