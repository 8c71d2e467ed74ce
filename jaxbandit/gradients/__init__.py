"""Gradients of expected regret and stopping times, and optimisation with them."""
