"""Live states that release 5c44cf1 saved. Run under that release, this writes them again."""

import json
from pathlib import Path

import jax
import numpy as np

import jaxbandit as jb

FILE = Path(__file__).with_name("saved_states.json")

CLICKS = jb.Setting(3, jb.Bernoulli(), horizon=1000, delta=0.05)
AMOUNTS = jb.Setting(3, jb.UnknownVariance())
CASES = {
    "Thompson": (jb.Thompson(), CLICKS),
    "variances": (jb.Thompson(), AMOUNTS),
    "window": (jb.SlidingWindow(jb.UCB(), 40), CLICKS),
    "full window": (jb.Floor(jb.SlidingWindow(jb.UCBV(), 7), 0.1), CLICKS),
    "discount": (jb.Discounted(jb.UCB(), 0.9), CLICKS),
    "Exp3": (jb.Exp3(0.1), CLICKS),
    "floored TsallisINF": (jb.Floor(jb.TsallisINF(), 0.1), CLICKS),
    "histogram": (jb.MultinomialThompson(3), CLICKS),
    "committed": (jb.ExploreThenCommit(3), CLICKS),
    "tracking": (jb.TrackAndStop(), CLICKS),
    "C-tracking": (jb.TrackAndStop(tracking="C"), CLICKS.replace(question=jb.BeatsControl())),
    "Racing": (jb.Racing(), CLICKS),
    "KLLUCB": (jb.KLLUCB(), CLICKS),
    "halving": (jb.SequentialHalving(), CLICKS),
    "identify, then commit": (jb.IdentifyThenCommit(), CLICKS),
}


def saved(policy, setting):
    """The state after 30 rounds."""
    state, world = policy.init(setting), np.random.default_rng(0)
    for key in jax.random.split(jax.random.key(0), 30):
        arm, state = policy.select(setting, state, key)
        reward = world.normal(arm) if setting is AMOUNTS else world.random() < (0.3, 0.8, 0.5)[arm]
        state = policy.update(setting, state, arm, reward)
    return policy.state_to_dict(state)


if __name__ == "__main__":
    states = {name: saved(*case) for name, case in CASES.items()}
    large = jb.Thompson().from_totals(CLICKS, [10**9, 10**9, 1], [10**9 - 25, 10**9 - 35, 0])
    states["large"] = jb.Thompson().state_to_dict(large)
    lines = [f"{json.dumps(name)}: {json.dumps(state)}" for name, state in states.items()]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
