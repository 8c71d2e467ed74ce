"""The arguments in which one call of a sweep may differ from the next.

All of them enter its cells' keys. So one that the first release lacked is left out at its default.
"""

import math
from typing import Any

import numpy as np

from jaxbandit.core.arguments import count, count_array, risks, unmasked
from jaxbandit.core.records import Record
from jaxbandit.families.base import Family
from jaxbandit.simulation.simulate import recorded_rounds
from jaxbandit.solvers.questions import BestArm, Question
from jaxbandit.sweeps.tasks import Task


def call_arguments(task: Task, given: dict[str, Any], horizons: list[int]) -> dict[str, Any]:
    call = _feedback(given)
    if task.size == "horizon":
        call["horizon"] = given["horizon"]
    else:
        call |= _question(given)
    if task.takes("record"):
        call["record"] = _recorded(given["record"], given["horizon"], horizons)
    if task.takes("above"):
        call["above"] = _finite("above", given["above"], -math.inf, "a finite number")
    if task.size == "budget":
        call["budget"] = given["budget"]
    if task.size == "delta" and task.is_rare:
        call["delta"] = _finite("delta", given["delta"], 0, "one risk or a list of them")
        risks(call["delta"])
    return call


def require_single(record: Record, what: str) -> None:
    if record.batch_shape:
        raise ValueError(
            f"a cell of a sweep holds one {what}, but this is a batch of shape "
            f"{record.batch_shape}: make the batch an axis of grid"
        )


def _feedback(given: dict[str, Any]) -> dict[str, Any]:
    call: dict[str, Any] = {"feedback_every": count("feedback_every", given["feedback_every"])}
    delay, most = given["delay"], given["max_delay"]
    most = None if most is None else count("max_delay", most, minimum=0)
    if isinstance(delay, Family):
        require_single(delay, "delay")
    elif not (delay := count("delay", delay, minimum=0)):
        return call
    return call | {"delay": delay} | ({} if most is None else {"max_delay": most})


def _question(given: dict[str, Any]) -> dict[str, Any]:
    call = {"tolerance": _finite("tolerance", given["tolerance"], 0, "finite and not negative")}
    question = given["question"]
    if question is None or type(question) is BestArm:
        return call
    if not isinstance(question, Question):
        raise TypeError(f"question must be one such as jaxbandit.TopArms(2), got {question!r}")
    require_single(question, "question")
    return call | {"question": question}


def _recorded(record: Any, horizon: int, horizons: list[int]) -> np.ndarray:
    if np.ndim(unmasked("record", record)) == 1:
        # A round may lie past a short horizon, but not past them all.
        rounds = count_array("record", record)
        record = rounds[(rounds <= horizon) | (rounds > max(horizons))]
    return recorded_rounds(record, horizon)


def _finite(name: str, value: Any, least: float, kind: str) -> float:
    if not (isinstance(value, int | float) and value >= least and math.isfinite(value)):
        raise ValueError(f"{name} must be {kind}, got {value!r}")
    return float(value)
