"""Which of a slow step's attributes differ from those of the usual steps."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.like_steps import LikeSteps
from aco.store.attributes import Value, attribute_numbers, attribute_texts

LOOP_WAIT = "loop_wait_ns"

# These identify one request, which a retry may repeat. A wait for the loop is given as a cause.
_NEVER = ("request_id", "trace_id", "span_id", "traceparent", LOOP_WAIT)
_SHOWN = 3
_FEWEST_PEERS, _MOST_PEERS = 4, 20_000
# A number stands out if it is this many interquartile ranges beyond a quartile, and this many
# times the median. No value of a counter or a random id is.
_RANGES, _RATIO = 3, 1.5
# Any other value must be this rare among the usual steps.
_RARE_SHARE = 0.1
_FEWEST_REPEATS = 3
_ID = re.compile(r"(?:^|[._-])(?:id|ID|uuid)$|[a-z]I[dD]$")


@dataclass(frozen=True)
class StandingOut:
    key: str
    value: Value
    # The median, or the commonest value. None if the usual steps lack it, or have no common one.
    usual: Value | None


def find_standing_out(
    read_rows: Callable[[list[str], np.ndarray], pa.Table],
    step_ids: np.ndarray,
    like: LikeSteps,
    row: int,
    attributes: Mapping[str, Value],
    peers: np.ndarray,
) -> list[StandingOut]:
    """Compare the step in `row` with its peers. `read_rows` takes keys and steps' ids."""
    peers = peers[peers != row]
    if len(peers) < _FEWEST_PEERS:
        return []
    peers = peers[:: -(-len(peers) // _MOST_PEERS)]
    ids, is_slow = step_ids[peers].astype(np.int64), like.is_slow[peers]
    sizes, found = like.sizes, []
    # A size that is not rare has been allowed for in the step's usual time.
    for column in np.flatnonzero(like.is_rare[row]).tolist():
        values = (
            sizes.columns[column][row],
            np.percentile(sizes.columns[column][peers], 50, method="lower"),
        )
        found.append(StandingOut(sizes.keys[column], *map(_plain, values)))
    keys = [key for key in attributes if key not in (*sizes.keys, *_NEVER)]
    if not keys:
        return found[:_SHOWN]
    rows = read_rows(keys, ids)
    # Durations are more often the result of a slow step than its reason, so they come last.
    for key in sorted(keys, key=lambda key: key.endswith("_ns")):
        value = attributes[key]
        if isinstance(value, str):
            own = _as_label(key, value, attribute_texts(rows, key, ids), is_slow)
        elif isinstance(value, bool) or _ID.search(key) or key.endswith(("status", "code")):
            numbers = pa.array(attribute_numbers(rows, key, ids), from_pandas=True)
            own = _as_label(key, value, pa.chunked_array([numbers]), is_slow)
        else:
            own = _as_number(key, value, attribute_numbers(rows, key, ids)[~is_slow])
        found += [own] if own else []
    return found[:_SHOWN]


def _as_number(key: str, value: float, usual: np.ndarray) -> StandingOut | None:
    known = usual[np.isfinite(usual)]
    if len(known) <= _RARE_SHARE * len(usual):
        return StandingOut(key, value, None) if len(usual) >= _FEWEST_PEERS else None
    low, median, high = np.percentile(known, [25, 50, 75], method="lower")
    reach = _RANGES * (high - low)
    is_high = value > high + reach and value >= _RATIO * median
    is_low = value < low - reach and value <= median / _RATIO
    as_far = known >= value if is_high else known <= value
    if (is_high or is_low) and as_far.mean() < _RARE_SHARE:
        return StandingOut(key, value, _plain(median))
    return None


def _as_label(
    key: str, value: Value, values: pa.ChunkedArray, is_slow: np.ndarray
) -> StandingOut | None:
    """A label stands out if its steps are mostly slow, and it replaces a common one or recurs."""
    wanted = value if isinstance(value, str) else float(value)
    has_it = np.asarray(pc.equal(values, wanted).fill_null(False))
    if is_slow.all() or has_it[~is_slow].mean() >= _RARE_SHARE:
        return None
    if 2 * (is_slow[has_it].sum() + 1) <= has_it.sum() + 1:
        return None
    counts = pc.value_counts(values.filter(~is_slow))
    commonest = counts[int(np.asarray(counts.field("counts")).argmax())].as_py()
    is_common = 2 * commonest["counts"] >= (~is_slow).sum()
    usual = commonest["values"] if is_common else None
    if has_it.sum() + 1 < _FEWEST_REPEATS:
        known = values.drop_null()
        always_differs = len(pc.unique(known)) == len(known) > 1 and not has_it.any()
        if not is_common or always_differs or (usual is None and _ID.search(key)):
            return None
    if isinstance(usual, float):
        usual = bool(usual) if isinstance(value, bool) else _plain(usual)
    return StandingOut(key, value, usual)


def _plain(number: float) -> int | float:
    return int(number) if float(number).is_integer() else float(number)
