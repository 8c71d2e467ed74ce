"""Checks that a user's policy, family or strategy keeps the promises that the engine relies on."""

from jaxbandit.contract.promises import ContractError as ContractError
