"""Measure jaxbandit's speed beside its baselines. docs/performance.md explains the figures."""

import argparse
import json
import platform
import sys
from pathlib import Path

import jax
from timing import in_new_process

# Each is a module here with `measure(quick)`, and gets a process with this many cores.
SECTIONS = {
    "regret": 1,
    "identification": 1,
    "warm_start": None,
    "cores": None,
    "first_call": 1,
    "scaling": 1,
    "long_and_wide": 1,
    "leaps": 1,
    "exact": 1,
    "policies": 1,
    "bounded": 1,
    "linear": 1,
    "questions": 1,
    "rare": 1,
    "gradients": 1,
    "learning": 1,
    "gradient_noise": None,
    "sweeps": 1,
    "gpu": None,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all but gpu"
    )
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}: choose from {', '.join(SECTIONS)}")

    print(f"JAX {jax.__version__}, Python {platform.python_version()}, {platform.platform()}")
    figures = {}
    for name in options.sections or [name for name in SECTIONS if name != "gpu"]:
        print(f"\n{name}", flush=True)
        try:
            figures[name] = in_new_process(
                name, "measure", options.quick, cores=SECTIONS[name], on_cpu=name != "gpu"
            )
        except ChildProcessError as error:
            sys.exit(str(error))
        for label, value in figures[name].items():
            print(f"  {label:<72} {value:10.4g}", flush=True)
        if options.json:
            options.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
