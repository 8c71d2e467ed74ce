"""The built-in policies, strategies and questions by name, and how a description becomes one.

A description is a dictionary with a "name" and the arguments. An argument that is itself a
policy, a strategy, a stopping rule or a family is described in the same way.
"""

import dataclasses
import re
from typing import Any, NamedTuple

import jaxbandit as jb
from jaxbandit.cli import names
from jaxbandit.cli.values import choice, noted, number, numbers
from jaxbandit.core.arguments import one_of, suggestion
from jaxbandit.families.builtin import FAMILIES
from jaxbandit.solvers.questions import checked_question

Description = dict[str, Any]


class Catalogue(NamedTuple):
    noun: str
    classes: dict[str, Any]

    def find(self, typed: Any) -> str | None:
        """The listed name. Case, hyphens and underscores do not count: KLUCB is kl-ucb."""
        return {_bare(name): name for name in self.classes}.get(_bare(str(typed)))


def _exported(classes: dict[str, str]) -> dict[str, type]:
    return {name: getattr(jb, exported) for name, exported in classes.items()}


POLICIES = Catalogue("policy", _exported(names.POLICIES))
STRATEGIES = Catalogue("strategy", _exported(names.STRATEGIES))
# Nothing need stop, so any policy may sample. Here "uniform" is the strategy.
UNDER_BUDGET = Catalogue("strategy", POLICIES.classes | STRATEGIES.classes)
QUESTIONS = Catalogue(
    "question",
    {
        "best-arm": jb.BestArm,
        "top-arms": jb.TopArms,
        "beats-control": jb.BeatsControl,
        "above-threshold": jb.AboveThreshold,
    },
)
PARTS = {
    "family": Catalogue(
        "family", FAMILIES | {"bounded": jb.Bounded, "unknown-variance": jb.UnknownVariance}
    ),
    "policy": POLICIES,
    "sampling": POLICIES,
    "strategy": STRATEGIES,
    "stopping": Catalogue(
        "stopping rule", {"likelihood": jb.LikelihoodStopping, "confidence": jb.ConfidenceStopping}
    ),
}


def describe(text: str) -> Description:
    """Read `name:key=value,part=name,part.key=value`. A per-arm list goes in brackets."""
    name, _, listed = text.partition(":")
    if "=" in name:
        raise ValueError(f"a colon must follow the name, as in kl-ucb:level=plus, got {text!r}")
    description: Description = {"name": name.strip()}
    for item in filter(str.strip, re.split(r",(?![^\[]*\])", listed)):
        path, equals, value = (piece.strip() for piece in item.partition("="))
        if not (path and equals and value):
            raise ValueError(f"an argument is key=value, and a list [1,2], but got {item!r}")
        keys = path.replace("-", "_").split(".")
        *parts, key = [*keys, "name"] if keys[-1] in PARTS else keys
        place = description
        for part in parts:
            one_of("part", part, PARTS)
            place = place.setdefault(part, {})
        if key in place:
            raise ValueError(f"{path} is given twice")
        place[key] = value
    return description


def checked(catalogue: Catalogue, description: Any) -> Description:
    """A description, or its text, with its name as listed and no unknown or missing argument."""
    if isinstance(description, str):
        description = describe(description)
    if not isinstance(description, dict) or "name" not in description:
        example = next(iter(catalogue.classes))
        raise ValueError(f"a {catalogue.noun} needs a name, such as {example!r}")
    name = catalogue.find(description["name"]) or _refuse_name(catalogue, description["name"])
    fields = _arguments(catalogue.classes[name])
    result: Description = {"name": name}
    for key, value in description.items():
        if key != "name":
            if not fields:
                raise ValueError(f"{name} takes no arguments, got {key!r}")
            one_of(f"argument of {name}", key, fields)
            result[key] = checked(PARTS[key], value) if key in PARTS else value
    missing = [key for key in fields if fields[key] and key not in result]
    if missing:
        example = ",".join(f"{key}=..." for key in missing)
        raise ValueError(f"{name} needs {' and '.join(missing)}, as in {name}:{example}")
    return result


def build(catalogue: Catalogue, description: Description, read: Any = None) -> Any:
    """The object that a checked description stands for. `read(value)` gives each argument."""
    kind, arguments = catalogue.classes[description["name"]], {}
    for key, given in description.items():
        if key in PARTS:
            arguments[key] = build(PARTS[key], given, read)
        elif key != "name":
            value = read(given) if read else _typed(kind, key, given)
            if isinstance(value, str):
                value = choice(value).upper() if key == "tracking" else choice(value)
            arguments[key] = value
    built = kind(**arguments)
    if built.batch_shape:
        raise ValueError(f"{description['name']} takes one number where it was given a list")
    return built


def is_word(kind: type, key: str, value: Any) -> bool:
    """By the field's type and, where that allows a number too, by the value."""
    allowed = next(str(field.type) for field in dataclasses.fields(kind) if field.name == key)
    is_number = re.match(r"float|int", allowed) and not str(value).isidentifier()
    return "str" in allowed and not is_number


def with_control(question: Description, problem: Any) -> Description:
    """A control that is an arm's name becomes its number."""
    control, names = question.get("control"), problem.names
    if question["name"] != "beats-control" or names is None:
        return question
    if control is not None and str(control) in names:
        return question | {"control": str(names.index(str(control)))}
    if isinstance(control, str) and not control.isdecimal():
        one_of("arm", control, names)
    if isinstance(problem, jb.Empirical):  # whose order is only the alphabet's
        raise ValueError(
            "say by name which arm is the control, as in beats-control:control=NAME. The choices "
            f"are {', '.join(names)}"
        )
    return {"control": "0"} | question


def typed_question(text: str, problem: jb.Family) -> jb.Question:
    with noted(f"in --question {text}"):
        question = build(QUESTIONS, with_control(checked(QUESTIONS, text), problem))
        checked_question(question, problem.arms)
    return question


def _typed(kind: type, key: str, text: str) -> Any:
    if is_word(kind, key, text):
        return text
    return numbers(key, text) if text.startswith("[") else number(key, text)


def _arguments(cls: type) -> dict[str, bool]:
    """The arguments that data can give, and whether each is required."""
    hidden = {"means", "recommendation"} | ({"sampling"} if cls is not jb.Strategy else set())
    return {
        field.name: field.default is dataclasses.MISSING or field.name == "sampling"
        for field in sorted(dataclasses.fields(cls), key=lambda field: field.kw_only is True)
        if field.name not in hidden and field.init
    }


def _refuse_name(catalogue: Catalogue, typed: Any) -> str:
    if catalogue is POLICIES and (name := STRATEGIES.find(typed)):
        raise ValueError(
            f"{name} identifies the best arm: for its regret, write "
            f"identify-then-commit:strategy={name}"
        )
    if catalogue is STRATEGIES and (name := POLICIES.find(typed)):
        raise ValueError(
            f"{name} never stops: to sample by it, write strategy:sampling={name}, or give a budget"
        )
    if all(map(catalogue.find, re.split(r"[,\s]+", str(typed)))):
        raise ValueError(f"{typed!r} is a list: give each {catalogue.noun} on its own")
    raise ValueError(
        f"unknown {catalogue.noun} {typed!r}{suggestion(str(typed), catalogue.classes)}"
    )


def _bare(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower())
