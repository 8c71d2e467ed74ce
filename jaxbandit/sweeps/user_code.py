"""The traces of a sweep's own code, which its keys follow."""

import uuid
from typing import Any, NamedTuple

from jaxbandit.core.errors import name_of
from jaxbandit.engine.user_code import Usage
from jaxbandit.user_code.methods import users_code


class Code(NamedTuple):
    names: str  # of the user's classes and functions
    digest: str
    is_whole: bool  # whether the trace shows all that the code does; if not, the digest is random
    calls_back: bool


def code_of(problem: Any, policy: Any, arguments: dict[str, Any]) -> Code | None:
    """For a call with these arguments. None if it runs only built-ins."""
    usage = Usage.of_call(problem, policy, arguments)
    if not (code := users_code(usage)):
        return None
    trace = usage.trace()
    names = " or ".join(dict.fromkeys(map(name_of, code)))
    if trace.digest is None or trace.callbacks:
        return Code(names, uuid.uuid4().hex, False, calls_back=trace.digest is not None)
    return Code(names, trace.digest, True, False)
