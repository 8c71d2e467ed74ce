"""Users' code is known by its trace, so that compiled programs and stored cells follow it."""
