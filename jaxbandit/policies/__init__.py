"""Regret policies, each written for one run. policy.py has the protocol that they follow."""
