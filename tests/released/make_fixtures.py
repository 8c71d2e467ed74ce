"""Writes the fixtures. Run it only with the release's jaxbandit first on the path.

python make_fixtures.py users              # commit 1a13c91, once for each version of Python
python make_fixtures.py built-in pickles   # commit 1a13c91
python make_fixtures.py 5c44cf1            # that commit
"""

import json
import pickle
import sys

import jax
import released_cases as cases
import released_users as users

import jaxbandit as jb


def write_keys():
    keys = {title: cases.keys(case) for title, case in cases.KEYED.items()}
    (cases.HERE / "keys").mkdir(exist_ok=True)
    (cases.HERE / "keys" / "built-in.json").write_text(json.dumps(keys, indent=1) + "\n")


def write_store(name, stored):
    return [cases.sweep(case, cases.HERE / "stores" / name) for case in stored.values()]


def live_states():
    found = {}
    for name, policy in (cases.POLICIES | cases.STRATEGIES).items():
        _, state = cases.play(policy, policy.init(cases.SETTING), range(6))
        found[name] = (policy, state, *cases.play(policy, state, range(6, 12)))
    return found


def results():
    batch = jb.Bernoulli([[0.7, 0.3], [0.6, 0.5]])
    search = {"horizon": 20, "steps": 2, "runs": 16, "final_runs": 16, "progress": False}
    regret = jb.simulate(batch, jb.UCB(), **cases.REGRET, observe=users.first_pulls, trace=True)
    return {
        "regret": regret,
        "committed": jb.simulate(cases.NORMALS, jb.ExploreThenCommit(3), **cases.REGRET),
        "identification": jb.identify(cases.COINS, jb.TopTwo(), delta=[0.1, 0.01], runs=4),
        "estimate": regret.difference(regret),
        "gradient": jb.estimate_gradient(
            lambda means, seed: jb.expected_regret(
                jb.Gaussian(means), jb.UCB(), horizon=20, runs=16, seed=seed
            ),
            jax.numpy.array([0.0, -1.0]),
        ),
        "tuned": jb.tune(cases.NORMALS, jb.UCB(sigma=1), **search),
        "hardest": jb.hardest_instance(
            jb.Gaussian, jb.UCB(), lower=[0, -2], upper=[0, -0.5], starts=2, **search
        ),
    }


def write_pickles():
    def write(name, value):
        (cases.HERE / "pickles" / f"{name}.pickle").write_bytes(pickle.dumps(value))

    (cases.HERE / "pickles").mkdir(exist_ok=True)
    records = cases.PROBLEMS | cases.POLICIES | cases.STRATEGIES | cases.RULES
    write("records", records | {"Setting": cases.SETTING, "Borrower": users.Borrower()})
    made = results()
    write("results", made)  # before any lazy attribute is read
    write("readings", {name: cases.readings(result) for name, result in made.items()})
    write("live", live_states())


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
    if "pickles" in sys.argv:
        write_pickles()
