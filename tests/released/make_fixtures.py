"""Writes the fixtures. Run it only with the release's jaxbandit first on the path.

python make_fixtures.py users              # commit 1a13c91, once for each version of Python
python make_fixtures.py built-in           # commit 1a13c91
python make_fixtures.py 5c44cf1            # that commit
"""

import json
import sys

import jax
import released_cases as cases


def write_keys():
    keys = {title: cases.keys(case) for title, case in cases.KEYED.items()}
    (cases.HERE / "keys").mkdir(exist_ok=True)
    (cases.HERE / "keys" / "built-in.json").write_text(json.dumps(keys, indent=1) + "\n")


def write_store(name, stored):
    return [cases.sweep(case, cases.HERE / "stores" / name) for case in stored.values()]


if __name__ == "__main__":
    if not hasattr(jax, "enable_x64"):  # the release needs it, and JAX 0.7 has it elsewhere
        jax.enable_x64 = jax.experimental.enable_x64
    if "users" in sys.argv:
        write_store("python{}.{}".format(*sys.version_info), cases.USERS_STORED)
    if "built-in" in sys.argv:
        write_keys()
        write_store("built-in", cases.STORED)
    if "5c44cf1" in sys.argv:
        returned = [data.to_dict() for data in write_store("5c44cf1", cases.LATER_STORED)]
        (cases.HERE / "stores" / "5c44cf1.json").write_text(json.dumps(returned) + "\n")
