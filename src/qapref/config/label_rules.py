"""A method's `labels`: the registry of label rules, and the settings that they take."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from qapref.config.base_model import Margin, TaggedSection, Threshold


class LabelSettings(TaggedSection):
    """The label rule, which determines the preferred clip of each pair."""

    tag = "rule"

    rule: str = "qa"
    """See [label rules](methods.md#label-rules)."""

    @classmethod
    def get_variants(cls) -> dict[str, Any]:
        return RULES

    @property
    def setting_keys(self) -> set[str]:
        """The names of the fields that affect the labels."""
        return set(type(self).model_fields)

    def convert_to_rule(self, rule: str, **overrides: Any) -> Any:
        """Return settings for `rule`, with the values of the fields that it shares with these, and `overrides`."""
        return LabelSettings(**self.model_dump(include=set(RULES[rule].model_fields)) | overrides | {"rule": rule})


class PlainLabels(LabelSettings):
    """The settings of a rule that has no options."""


class ThresholdLabels(LabelSettings):
    threshold: Threshold | dict[str, Threshold] | None = None
    """The minimum rating difference that wins one comparison: a number, or one per attribute. Default: 1 on Likert
    scales and votes, and a sixth of any other declared scale."""


class ConsensusLabels(ThresholdLabels):
    consensus: float | None = None
    """The fraction of rater comparisons that the winner must exceed. Default: 0.6, or at least 0.66 for traces."""
    inclusive: bool = False
    """Keep pairs whose fraction equals `consensus`."""

    @model_validator(mode="after")
    def _validate_consensus(self) -> Self:
        consensus = self.consensus
        if consensus is not None and consensus > 1:
            raise ValueError(f"consensus is a fraction of at most 1, not {consensus:g}. Write 0.6 for 60%.")
        if consensus is not None and (consensus < 0.5 or (consensus == 0.5 and self.inclusive)):
            raise ValueError(f"with consensus {consensus:g} both clips of a pair could win. Give a value above 0.5.")
        return self


class MarginLabels(ConsensusLabels):
    margin: Margin | Literal["match"] | dict[str, Margin] = 0.0
    """The minimum score difference: a number, or one per attribute (`default` covers the rest). `match` keeps as
    many pairs as QA, and only it uses QA's keys."""

    @property
    def setting_keys(self) -> set[str]:
        if self.margin == "match":
            return super().setting_keys
        return super().setting_keys - ConsensusLabels.model_fields.keys()

    @model_validator(mode="after")
    def _reject_unused_qa_keys(self) -> Self:
        for key in sorted(self.model_dump(exclude_defaults=True).keys() - self.setting_keys - {"rule"}):
            raise ValueError(f"rule {self.rule} does not use `{key}`. Remove it, or set `margin: match` or `rule: qa`.")
        return self


class MeanLabels(MarginLabels):
    span: float | None = Field(None, gt=0)
    """The range of the scale for which `margin` is given (4 for 1–5), to rescale it for each corpus."""


# Each rule is implemented by the module of the same name in `qapref.labels.rules`.
RULES: dict[str, type[LabelSettings]] = {
    "qa": ConsensusLabels,
    "mean": MeanLabels,
    "soft": ThresholdLabels,
    "within-rater": ConsensusLabels,
    "plurality": PlainLabels,
    "consecutive": ConsensusLabels,
    "relevance": MarginLabels,
}
