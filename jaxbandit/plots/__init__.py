"""Each plot takes a result, a dict of them by label or a sweep, and returns matplotlib axes."""

from jaxbandit.plots.charts import confidence_intervals, heat_map, pull_shares, stopping_boxes
from jaxbandit.plots.curves import (
    error_against_budget,
    error_against_risk,
    regret_against_gap,
    regret_curves,
    regret_tail,
    stopping_against_gap,
    stopping_against_risk,
)

__all__ = [
    "confidence_intervals",
    "error_against_budget",
    "error_against_risk",
    "heat_map",
    "pull_shares",
    "regret_against_gap",
    "regret_curves",
    "regret_tail",
    "stopping_against_gap",
    "stopping_against_risk",
    "stopping_boxes",
]
