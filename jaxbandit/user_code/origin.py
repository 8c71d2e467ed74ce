"""Whose code a module is. All that is not a library's is the user's."""

import functools
import os
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

import jax

# What these export is known by its name. So is the standard library. Keys rest on this list.
_LIBRARIES = {
    *("jaxbandit", "jax", "jaxlib", "ml_dtypes", "numpy", "scipy", "chex", "optax"),
    *("pandas", "xarray", "matplotlib", "tqdm", "distributed", "IPython"),
}
_FOLDERS = (f"{Path(jax.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")


@functools.cache
def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "jaxbandit"


@functools.cache
def is_library(module: str) -> bool:
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:  # unless a file of the user's has taken the name
        file = getattr(sys.modules.get(top), "__file__", None)
        return file is None or file.startswith(os.path.dirname(os.__file__))
    return top in _LIBRARIES


def is_users_file(file: str | None) -> bool:
    """Whether a function that JAX has traced may be the user's."""
    return file is None or not file.startswith(_FOLDERS)


def loose_modules() -> set[str]:
    """The user's modules that were imported from files that no package has installed."""
    installed = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
    return {
        name
        for name, module in list(sys.modules.items())
        if not is_library(name)
        and type(module) is types.ModuleType
        and module.__name__ == name
        and not (vars(module).get("__file__") or installed[0]).startswith(installed)
    }


def library_name(value: Any) -> str | None:
    """The name under which a library exports this very object."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and is_library(module)):
        return None
    is_compiled_type = isinstance(value, type) and "__module__" not in vars(value)
    if is_compiled_type or getattr(sys.modules.get(module), name, None) is value:
        # Moving a class within jaxbandit must not orphan the cells that it computed.
        return f"jaxbandit.{name}" if module.startswith("jaxbandit.") else f"{module}.{name}"
    return None
