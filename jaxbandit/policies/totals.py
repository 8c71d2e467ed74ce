"""Stats from totals or from a whole log, at array speed and in double precision."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import count_array, real_array, require
from jaxbandit.core.arrays import MAX_COUNT, float_dtype, is_traced, namespace
from jaxbandit.core.errors import ResultWarning, warn
from jaxbandit.core.names import are_arm_numbers, in_order, labels_of, names_in
from jaxbandit.core.precision import given_digits
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import Bernoulli, Exponential, Gaussian, Poisson
from jaxbandit.policies.assumptions import ROUNDING, range_text, reward_families
from jaxbandit.policies.setting import Setting, with_names
from jaxbandit.policies.states import count_dtype
from jaxbandit.policies.stats import Stats, assembled, fine_parts
from jaxbandit.policies.sums import Spread, Sum
from jaxbandit.policies.traits import traits

_MOST_PULLS = 2**53  # up to here, float64 holds every count
_FEWEST_PULLS_FOR_A_VARIANCE = 10


class _Moments(NamedTuple):
    means: Array
    squares: Array  # of the deviations from them


def by_arm(setting: Setting, **totals: Any) -> tuple[Setting, list]:
    """Labelled totals in the order of the arms' names. Arms with none take the first labels."""
    labelled = {name: labels for name, x in totals.items() if (labels := labels_of(x))}
    named = [name for name, labels in labelled.items() if not are_arm_numbers(labels)]
    if named and not setting.names:
        names = names_in(totals[named[0]]) or ()
        if len(names) != setting.arms:
            raise ValueError(
                f"{named[0]} must name the {setting.arms} arms, each once, got {labelled[named[0]]}"
            )
        setting = with_names(setting, names)
    order = setting.names or tuple(map(str, range(setting.arms)))
    arranged = [in_order(name, x, order) if name in labelled else x for name, x in totals.items()]
    plain = [name for name, x in totals.items() if x is not None and name not in labelled]
    for name in named if plain else ():
        if tuple(map(str, labelled[name])) != order:
            raise ValueError(
                f"{name} has the labels {labelled[name]}, the arms are {order}, and {plain[0]} has "
                "no labels, so its order is in doubt: give labels to all the totals, or to none"
            )
    return setting, arranged


def stats_of_totals(policy: Any, setting: Setting, pulls: Any, sums: Any, variances: Any) -> Stats:
    pulls = count_array("pulls", pulls) if is_traced(pulls) else pulls
    pulls, sums = _per_arm("pulls", pulls, setting), _per_arm("sums", sums, setting)
    xp = namespace(pulls, sums, variances)
    require((abs(pulls) < np.inf) & (pulls == pulls.round()), "pulls must be whole", pulls)
    require(pulls >= 0, "pulls must not be negative", pulls)
    require(abs(sums) < np.inf, "sums must be finite", sums)
    require((pulls > 0) | (sums == 0), "an arm with no pulls must have a sum of 0", sums)
    families = reward_families(policy, setting)
    for family in families:
        sums = _whole(family, sums) if isinstance(family, Bernoulli | Poisson) else sums
    means = sums / xp.maximum(pulls, 1)
    if variances is not None:
        variances = xp.where(pulls > 0, _per_arm("variances", variances, setting), 0)
        variances = _without_rounding(pulls, means, variances)
        require((variances >= 0) & (variances < np.inf), "variances must be finite, not negative")
        require((pulls > 1) | (variances == 0), "one reward has a variance of 0", variances)
    for family in families:
        check_range(family, pulls, sums, variances)
        means = xp.where(pulls > 0, xp.clip(means, *family.reward_range), 0)
        sums = xp.where(means == sums / xp.maximum(pulls, 1), sums, means * pulls)
    if not traits(policy, setting.family).reads_variances:
        if variances is not None and not is_traced(families, pulls, sums, variances):
            _warn_of_unread_variances(families[-1], pulls, means, variances)
        return _stats(pulls, sums, None)
    if variances is None and type(setting.family) is not Bernoulli:
        raise ValueError(
            f"{type(policy).__name__} reads the variances: pass variances=, each arm's mean "
            "squared deviation, which divides by its pulls"
        )
    variances = means * (1 - means) if variances is None else variances
    if not is_traced(means, variances):
        # Equal rewards are their own mean, so that one more of them adds no spread.
        means = np.where(variances == 0, [float(f"{mean:.13g}") for mean in means], means)
    return _stats(pulls, sums, _Moments(means, variances * pulls))


def with_log(stats: Stats, arms: np.ndarray, rewards: np.ndarray) -> Stats:
    stats, size = jax.device_get(stats), len(stats.pulls)
    residues, spread = fine_parts(stats)
    arms = arms.astype(np.intp, copy=False)
    added, origins = np.bincount(arms, minlength=size), np.zeros(size)
    # Measured from one of them, rewards far from 0 keep their digits, and equal ones add no spread.
    origins[arms] = rewards
    offsets = rewards - origins[arms]
    excess = np.bincount(arms, offsets, size)
    pulls, moments = stats.pulls + added, None
    if spread is not None:
        # The rule of Chan, Golub and LeVeque (1979) for joining two samples.
        shifts, centres = excess / np.maximum(added, 1), _joined(*spread.centres)
        squares = _joined(*spread.squares) + np.bincount(arms, (offsets - shifts[arms]) ** 2, size)
        gap, share = (origins - centres) + shifts, added / np.maximum(pulls, 1)
        moments = _Moments(centres + share * gap, squares + stats.pulls * share * gap**2)
    return _stats(pulls, _joined(stats.totals, residues) + (origins * added + excess), moments)


def _whole(family: Family, sums: Array) -> Array:
    """A rate times the pulls may be whole but for rounding."""
    if is_traced(sums):
        return sums
    other = "Bounded(0, 1)" if isinstance(family, Bernoulli) else "a range with Bounded(low, high)"
    require(
        abs(sums - sums.round()) <= np.minimum(ROUNDING * abs(sums), 0.1),
        f"if sums holds rates, multiply them by the pulls, and if the rewards are not counts, "
        f"assume {other}: {type(family).__name__} sums must be whole",
        sums,
    )
    return sums.round()


def _without_rounding(pulls: Array, means: Array, variances: Array) -> Array:
    """Equal rewards have no variance, but a mean square less a squared mean leaves a trace."""
    xp = namespace(pulls, means, variances)
    squares = xp.where(pulls > 0, means**2, 0)
    spread = variances.max() + xp.ptp(xp.where(pulls > 0, means, means[pulls.argmax()])) ** 2
    # Far from 0, a true variance is small beside the squared mean too, but not beside the spread.
    most = xp.maximum(xp.minimum(1e-14 * squares, 1e-12 * spread), 1e-30 * squares)
    least = -1e-10 * squares - 1e-12 * spread
    is_trace = (variances >= least) & (variances <= xp.where(pulls == 1, 1e-14 * squares, most))
    return xp.where(is_trace, 0, variances)


def _warn_of_unread_variances(family: Family, pulls: Array, means: Array, variances: Array) -> None:
    """A larger variance than the stated family's voids its guarantees. A smaller one is safe."""
    if type(family.on_data()) not in (Gaussian, Poisson, Exponential):
        return
    assumed = np.asarray(family.variance(means), float)
    # Wide enough that chance hardly passes it, even with exponential rewards.
    exceeds = variances > 1.5 * np.exp(8 / np.sqrt(np.maximum(pulls, 1))) * assumed
    for arm in np.flatnonzero(exceeds & (pulls >= _FEWEST_PULLS_FOR_A_VARIANCE))[:1]:
        message = (
            f"arm {arm} has a variance of {variances[arm]:.3g}, but the policy does not read it, "
            f"and {type(family).__name__} assumes {assumed[arm]:.3g}: to learn the variances, "
            "assume UnknownVariance()"
        )
        warn(ResultWarning(message, "variances"))


def check_range(family: Any, pulls: Array, sums: Array, variances: Array | None) -> None:
    (low, high), means = family.reward_range, sums / (pulls + (pulls == 0))
    slack = ROUNDING * abs(means)
    # Counts of wins have no rounding to excuse them.
    excused = slack * (sums % 1 != 0) if isinstance(family, Bernoulli) else slack
    rewards = f"{type(family).__name__} rewards in {range_text(family)}"
    require(
        (pulls == 0) | ((means >= low - excused) & (means <= high + excused)),
        f"sums cannot come from so many {rewards}: sums / pulls must lie in that range",
        means,
    )
    if variances is not None and not is_traced(low, high) and np.isfinite(high - low):
        require(
            (pulls == 0) | (variances <= (means - low + slack) * (high - means + slack)),
            f"variances divide by the pulls, and are too large for {rewards} with these means",
            variances,
        )


def _per_arm(name: str, given: Any, setting: Setting) -> Array:
    values = real_array(name, given)
    if values.shape != (setting.arms,):
        raise ValueError(
            f"{name} must have one number for each of the {setting.arms} arms, got shape "
            f"{values.shape}"
        )
    return jnp.asarray(given) if is_traced(values) else given_digits(values)


def _stats(pulls: Array, sums: Array, moments: _Moments | None) -> Stats:
    t, spread = pulls.sum(), None
    most = _MOST_PULLS if float_dtype() == np.float64 else MAX_COUNT
    require(t <= most if not is_traced(t) else True, f"the pulls are past the limit of {most}", t)
    if moments is not None:
        value, residue = _split(moments.means)
        spread = Spread(Sum(value, residue * (moments.squares > 0)), _split(moments.squares))
    counts = count_dtype(t)
    stats = assembled(t.astype(counts), pulls.astype(counts), *_split(sums), spread)
    return jax.tree.map(jnp.asarray, stats)


def _split(wide: Array) -> Sum:
    value = wide.astype(float_dtype())
    return Sum(value, (wide - value).astype(float_dtype()))


def _joined(value: np.ndarray, residue: np.ndarray | None) -> np.ndarray:
    return value.astype(float) + (0 if residue is None else residue)
