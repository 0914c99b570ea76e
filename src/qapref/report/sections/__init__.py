"""One module per report section. Each builds report elements from `StudyResults` and writes no file.

A module computes the facts, and the macros in `templates/<module>.txt.jinja` word them.
"""
