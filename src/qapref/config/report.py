"""The `report` section."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from qapref.config.base_model import Name, Section, wrap_in_list


class ReportSettings(Section):
    """Significance levels and the report's options."""

    significance: float = Field(0.05, gt=0, le=0.5)
    """The significance level of the speaker test, after Holm's correction."""
    paper_significance: float = Field(0.01, gt=0, le=0.5)
    """The significance level of the markers that follow the papers' tests."""
    clips: int = Field(5, ge=0, le=50)
    """Top and bottom clips to show for each attribute."""
    by: Annotated[tuple[Name, ...], BeforeValidator(wrap_in_list)] = ()
    """Clip-level columns, such as `[language]`. The report gives τ for each of their values."""
