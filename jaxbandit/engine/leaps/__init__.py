"""Steppers that take many rounds in one draw, so that a run's cost follows its decisions."""
