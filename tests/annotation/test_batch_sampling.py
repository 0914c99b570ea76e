from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qapref.annotation.batch_sampling import (
    CONTROL,
    PICKS,
    SamplingSettings,
    compute_sampling_orders,
    sample_annotation_batch_rows,
)
from qapref.retrieval.queries import parse_query

QUERIES = [parse_query(text, ["a", "b"]) for text in ("a high", "a high, b low")]


def make_candidates(files, percentiles, exclusion_reasons=None):
    columns = {"file": list(map(str, files)), "percentiles": np.array(percentiles, float)}
    return pl.DataFrame(columns).with_columns(
        track=1,
        name=pl.int_range(pl.len()).cast(pl.String),
        exclusion_reason=pl.Series(exclusion_reasons or [None] * len(files), dtype=pl.String),
    )


@given(st.integers(0, 999), st.integers(2, 40), st.sampled_from([0, 0.2, 1]), st.sampled_from([None, 1, 4]))
def test_sampling_matches_a_greedy_reference(seed, size, control, max_per_file):
    rng = np.random.default_rng(seed)
    files, values = rng.integers(5, size=30), rng.uniform(0, 100, (30, 2))
    exclusion_reasons = ["rated" if is_rated else None for is_rated in rng.random(30) < 0.3]
    candidates = make_candidates(files, values, exclusion_reasons)
    sampled = sample_annotation_batch_rows(
        candidates,
        compute_sampling_orders(candidates, QUERIES, within_recordings=False, seed=0),
        [0, 1],
        SamplingSettings(size, control, max_per_file),
    )

    selected = [row for row in (0, 1) if not exclusion_reasons[row]]
    assert [row for row in sampled if sampled[row] == PICKS] == selected

    def list_eligible_rows():
        file_counts = Counter(files[selected])
        return [
            row
            for row in range(30)
            if not exclusion_reasons[row] and row not in selected and file_counts[files[row]] < (max_per_file or 30)
        ]

    pick_count, matches = len(selected), {str(query): query.compute_match_scores(values) for query in QUERIES}
    for row, name in list(sampled.items())[pick_count:]:
        assert (
            row in list_eligible_rows()
            if name == CONTROL
            else row == max(list_eligible_rows(), key=matches[name].__getitem__)
        )
        selected.append(row)
    assert len(sampled) == size or not list_eligible_rows()
    source_counts = Counter(sampled.values())
    assert source_counts[CONTROL] == min(round(control * len(sampled)), len(sampled) - pick_count)
    assert source_counts["a high"] - source_counts["a high, b low"] in (0, 1)


def test_the_control_is_uniform_over_ranks():
    candidates, counts = make_candidates([0] * 10, [[10 * index, 0] for index in range(10)]), Counter()
    for seed in range(400):
        sampled = sample_annotation_batch_rows(
            candidates,
            compute_sampling_orders(candidates, QUERIES[:1], within_recordings=False, seed=seed),
            [],
            SamplingSettings(6, 0.5),
        )
        counts.update(row for row in sampled if sampled[row] == CONTROL)
    assert [counts[row] for row in range(10)] == pytest.approx([120] * 10, abs=30)


def test_within_recordings_ignores_the_offset_between_recordings():
    candidates = make_candidates([0] * 4 + [1] * 4, [[value, 0] for value in (90, 91, 92, 93, 1, 4, 3, 2)])
    for within_recordings, expected in [(False, [3, 2]), (True, [3, 5])]:
        assert (
            list(
                sample_annotation_batch_rows(
                    candidates,
                    compute_sampling_orders(candidates, QUERIES[:1], within_recordings=within_recordings, seed=0),
                    [],
                    SamplingSettings(2, 0),
                )
            )
            == expected
        )
