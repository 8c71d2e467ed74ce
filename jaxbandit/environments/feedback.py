"""When a reward reaches the policy: at once, in batches, or after a delay."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import Condition, count, count_array, require, round_count
from jaxbandit.core.arrays import (
    COUNT,
    FEW_ARMS,
    MAX_COUNT,
    as_float,
    count_dtype,
    entry,
    float_dtype,
    is_traced,
    last_not_above,
)
from jaxbandit.core.options import Options
from jaxbandit.core.platforms import never_whole
from jaxbandit.core.records import Record, long_count, parameters, static
from jaxbandit.environments.changing import reward_limits
from jaxbandit.environments.empirical import Empirical
from jaxbandit.families.base import Family, checked_problem, one_arm
from jaxbandit.families.builtin import FAMILIES
from jaxbandit.random.streams import RawKey, stream_key

_EMPTY = -1
_SHORT_QUEUE = 2**12
# A queue has this many unused slots. Then the compiler keeps it in memory, and the queues of
# neighbouring runs do not fall on one set of the cache.
_PADDING = FEW_ARMS + 1
# The random stream of delays. Arms have the streams from 0 up, and a policy has −1 and −2.
_STREAM = -3


class Pull(NamedTuple):
    arm: Array
    reward: Array


class Feedback(Record):
    """When rewards arrive. A reward of round t with delay D is known to round t + 1 + D."""

    every: int | None = long_count(None)
    delay: int | None = None  # the fixed one, or the longest that may be drawn
    drawn: Any = None  # the Family of the delays
    # A power of 2. It is 0 where the policy needs only its stats.
    queue_length: int = static(default=0)
    # In place of `every`: the rounds at which batches end, from 0 to the horizon, which repeats.
    at: Array = parameters(default=None)

    def conditions(self) -> Iterator[Condition]:
        if self.delay is not None:
            yield self.delay >= 0, "delay must not be negative", self.delay

    @property
    def has_batches(self) -> bool:
        return self.every is not None or self.at is not None

    def batch_around(self, rounds: Array) -> tuple[Array, Array]:
        """The start and the length of the batch that is under way once so many are played."""
        if self.at is None:
            every = jnp.asarray(self.every)
            return rounds - rounds % every, every
        place = last_not_above(self.at, COUNT(0), len(self.at), rounds)  # type: ignore[arg-type]
        return entry(self.at, place), entry(self.at, place + 1) - entry(self.at, place)


def checked_feedback(
    options: Options, *, horizon: int, arms: int, one_by_one: bool
) -> Feedback | None:
    """None if every reward arrives at once. `one_by_one` is for a policy that must be told each."""
    delay, ends = options.delay, batch_ends(options, horizon)
    # Any batch that outlasts the run is as good as another.
    every = min(round_count("feedback_every", options.feedback_every), np.iinfo(count_dtype()).max)
    longest = every if ends is None else int(np.diff(ends).max())
    batches: Any = {"every": every if every > 1 else None, "at": ends}
    most = None if options.max_delay is None else count("max_delay", options.max_delay, minimum=0)
    drawn = _checked_delays(delay, arms) if isinstance(delay, Record | type) else None
    if drawn is not None:
        delay = most = _range_limit(drawn) if most is None else most
    elif np.ndim(delay):
        raise TypeError(
            "delay must be one whole number, or arms to draw it from: for a choice among some "
            "values, write delay=Empirical([[0, 20, 80]])"
        )
    elif is_traced(delay):
        if most is None:
            raise ValueError("a traced delay needs max_delay, which sizes the queue of rewards")
        delay = count_array("delay", delay)
        delay = jnp.where(delay <= most, delay, -1)  # which clears `valid`
    else:
        delay = count("delay", 0 if delay is None else delay, minimum=0)
        most = delay if most is None or delay == 0 else most
        require(delay <= most, f"a fixed delay must not exceed max_delay={most}", delay)
    if not most:
        if longest == 1:
            return None
        return Feedback(**batches, queue_length=_queue_length(longest, horizon) * one_by_one)
    # Short queues keep the length that `max_delay` gives them, and so share a compilation.
    most = min(most, max(_draw_limit(delay if drawn is None else drawn), _SHORT_QUEUE))
    length = _queue_length(most + longest, horizon)
    return Feedback(**batches, delay=delay, drawn=drawn, queue_length=length)


def checked_looks(feedback_at: Any) -> np.ndarray:
    """The rounds of `feedback_at`, in order, and each once."""
    if is_traced(feedback_at):
        raise TypeError("feedback_at must be concrete: under jit, make it a static argument")
    rounds = count_array("feedback_at", feedback_at, np.int64)
    if rounds.ndim != 1:
        raise ValueError(
            f"feedback_at must be a list of rounds, got shape {rounds.shape}: for batches of one "
            "size, use feedback_every"
        )
    require(rounds >= 0, "feedback_at's rounds must not be negative", rounds)
    return np.unique(rounds)


def batch_ends(options: Options, horizon: int) -> np.ndarray | None:
    """`Feedback.at`. Its length is a power of 2, so that lists of like lengths compile once."""
    if options.feedback_at is None:
        return None
    if round_count("feedback_every", options.feedback_every) != 1:
        raise ValueError("give feedback_every or feedback_at, not both")
    ends = np.union1d(np.minimum(checked_looks(options.feedback_at), horizon), [0, horizon])
    padding = max(1 << len(ends).bit_length(), 2 * FEW_ARMS) - len(ends)
    ends = np.pad(ends, (0, padding), mode="edge").astype(count_dtype())
    ends.flags.writeable = False  # so a record takes it as it is
    return ends


def _draw_limit(delay: Any) -> int:
    """No delay is longer. A draw from 32 bits stays within 23 standard deviations of its mean."""
    if isinstance(delay, int):
        return delay
    if is_traced(delay) or type(delay) not in (*FAMILIES.values(), Empirical):
        return MAX_COUNT
    if isinstance(delay, Empirical):
        return _range_limit(delay)
    return int(min(float(np.max(delay.means + 23 * delay._noise)) + 64, MAX_COUNT))


def _checked_delays(delays: Any, arms: int) -> Family:
    if not isinstance(delays, Family) or delays.means is None:
        raise TypeError(
            f"delay must be a whole number, or arms such as Poisson([40]), got {delays!r}"
        )
    delays = checked_problem(delays)
    if np.shape(delays.means)[-1:] not in ((), (1,), (arms,)):
        raise ValueError(f"delay must have one arm or {arms}, but it has {delays.arms}")
    lowest = delays.values if isinstance(delays, Empirical) else delays.means
    require(lowest >= 0, "a delay must not be negative", lowest)
    return delays


def _range_limit(delays: Family) -> int:
    high = reward_limits(delays)[1]
    if is_traced(high) or high == np.inf:
        raise ValueError(
            f"a delay drawn from {type(delays).__name__} has no known bound, so it needs max_delay"
        )
    return int(min(float(high), MAX_COUNT))


def _queue_length(rounds: int, horizon: int) -> int:
    return 1 << min(rounds, horizon).bit_length()


class _Calendar(NamedTuple):
    """Drawn delays overtake each other, so each round has a linked list of its arrivals."""

    first: Array  # by the round of arrival
    last: Array
    following: Array  # by the round of the pull


class Queue(NamedTuple):
    """The rewards that are on their way, by their round modulo the length."""

    pulls: Pull
    calendar: _Calendar | None

    @classmethod
    def empty(cls, feedback: Feedback) -> "Queue":
        empty = jnp.full(feedback.queue_length + _PADDING, _EMPTY, COUNT)
        calendar = None if feedback.drawn is None else _Calendar(empty, empty, empty)
        return cls(Pull(empty, empty.astype(float_dtype())), calendar)

    def push(self, t: Array, pull: Pull, arrival: Array | None) -> "Queue":
        """Add round t's pull. `arrival` comes from `drawn_arrival`, or is None if not drawn."""
        slot, calendar = self._slot(t), self.calendar
        pulls = jax.tree.map(lambda row, x: _set(row, slot, x), self.pulls, pull)
        if calendar is None or arrival is None:
            return Queue(pulls, None)
        dropped = len(calendar.first)
        bucket = jnp.where(arrival < 0, dropped, self._slot(arrival))
        is_first = entry(calendar.first, bucket) == _EMPTY
        earlier = jnp.where(is_first | (arrival < 0), dropped, entry(calendar.last, bucket))
        first = _set(calendar.first, jnp.where(is_first, bucket, dropped), slot)
        last = _set(calendar.last, bucket, slot)
        following = _set(_set(calendar.following, slot, _EMPTY), earlier, slot)
        return Queue(pulls, _Calendar(first, last, following))

    def deliver(
        self, feedback: Feedback, receive: Callable, state: Any, received: Array, rounds: Array
    ) -> tuple["Queue", Any]:
        """Apply `receive(state, pull)` to what arrives once `rounds` are played, oldest first."""
        if self.calendar is None:
            batches = feedback.batch_around(rounds)[0] if feedback.has_batches else rounds
            sent = batches if feedback.delay is None else batches - feedback.delay
            if feedback.has_batches:
                return self, self.replay(receive, state, received, sent)
            pull = self._pull(received)  # at most one, which spares an accelerator the loop
            return self, jax.lax.cond(received < sent, receive, lambda x, _: x, state, pull)
        first, _, following = self.calendar
        bucket = self._slot(rounds)
        _, state = jax.lax.while_loop(
            lambda loop: loop[0] != _EMPTY,
            lambda loop: (entry(following, loop[0]), receive(loop[1], self._pull(loop[0]))),
            (entry(first, bucket), state),
        )
        return Queue(self.pulls, self.calendar._replace(first=_set(first, bucket, _EMPTY))), state

    def replay(self, receive: Callable, state: Any, start: Array, stop: Array) -> Any:
        return jax.lax.fori_loop(start, stop, lambda t, x: receive(x, self._pull(t)), state)

    def _pull(self, t: Array) -> Pull:
        return jax.tree.map(lambda row: entry(row, self._slot(t)), self.pulls)

    def _slot(self, t: Array) -> Array:
        return (t & (len(self.pulls.arm) - _PADDING - 1)).astype(COUNT)


def drawn_arrival(
    feedback: Feedback, raw_key: RawKey, arm: Array, t: Array, horizon: Array
) -> tuple:
    """The rounds played when round t's reward arrives, or −1; and whether the draw was a number."""
    drawn = as_float(one_arm(feedback.drawn, arm).sample(stream_key(raw_key, _STREAM, t)))
    delay = jnp.clip(never_whole(drawn).astype(COUNT), 0, feedback.delay)
    # In this order, no sum overflows where the reward does arrive.
    in_time, arrival = delay < horizon - t, t + 1 + delay
    if feedback.has_batches:
        start, length = feedback.batch_around(arrival - 1)
        wait = length - (arrival - start)
        in_time, arrival = in_time & (wait <= horizon - arrival), arrival + wait
    return jnp.where(in_time, arrival, -1), ~jnp.isnan(drawn)


def _set(row: Array, slot: Array, value: Any) -> Array:
    return row.at[slot].set(value, mode="drop")
