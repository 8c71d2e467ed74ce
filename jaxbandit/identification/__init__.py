"""Identification: sampling rules, stopping rules and answers."""
