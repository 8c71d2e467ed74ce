"""Warnings of means that are allowed, but are unlikely to be the ones intended."""

from typing import Any

from jaxbandit.core.errors import warn


def warn_of_one_armed_batch(family: Any) -> None:
    if family.means.size > 1 and family.arms == 1:
        message = (
            f"means has shape {family.means.shape}, and its last axis runs over the arms, so this "
            f"is a batch of {family.means.size} problems with one arm each: for one problem, give "
            "a flat list. For a batch of delays, each shared by all arms, this shape is right"
        )
        warn(RuntimeWarning(message))
