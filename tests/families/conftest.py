"""The families' tests share the solvers' oracle."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "solvers"))
