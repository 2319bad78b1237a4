"""Every form of `folds` becomes a checked sequence of splits."""

import heapq
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from jaxreg.data.dataset import Dataset
from jaxreg.data.values import is_integer, is_pandas
from jaxreg.drivers.task import LeaveOneOut, Split
from jaxreg.matrices.streamed import OutOfCoreArray
from jaxreg.runtime.hosts import DistributedArray, check_processes_agree

FORMS = 'a count, one fold id per row, a scikit-learn splitter, (train, test) pairs or "loo"'


def _n_strata(data: Dataset) -> int:
    return len(data.classes) if data.classes is not None else 1 + data.family.has_counts


def _strata(data: Dataset, rows: Any = slice(None)) -> np.ndarray:
    """Return the class of each of `rows`. Counts are 0 or not, and other numbers are all alike."""
    if _n_strata(data) == 1:
        return np.zeros_like(data.weights[rows], np.int16)
    return (data.y[rows] > 0 if data.classes is None else data.y[rows]).astype(np.int16)


def _deal_rows(data: Dataset, count: int, rng: np.random.Generator) -> np.ndarray:
    """Deal shuffled rows like cards, class by class; rows without weight come last."""
    order = rng.permutation(len(data.y))
    strata = np.where(data.weights > 0, _strata(data), _n_strata(data))
    ids = np.empty(len(order), int)
    ids[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(order)) % count
    return ids


def _deal_groups(
    data: Dataset, count: int, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Give each group, largest first, to the emptiest fold, and first those of a rare class."""
    weighted = data.weights > 0
    sizes = np.bincount(groups, weighted)
    if count > np.count_nonzero(sizes):
        raise ValueError(
            f"There are more folds ({count}) than groups with weight ({np.count_nonzero(sizes)})."
        )
    rare = np.zeros_like(sizes)
    if _n_strata(data) > 1:
        rarest = _class_counts(data, weighted).argmin()
        rare = np.bincount(groups, weighted & (_strata(data) == rarest))
    # Sizes are blurred, so that the seed matters even where no two groups are alike.
    order = np.lexsort(-np.array([sizes, rare]) * rng.uniform(1, 2, len(sizes)))
    fold_of_group = np.empty(len(sizes), int)
    for members, loads in ((order[rare[order] > 0], rare), (order[rare[order] == 0], sizes)):
        dealt = order[: np.argmax(order == members[0])] if len(members) else members
        filled = np.bincount(fold_of_group[dealt], loads[dealt], count)
        heap = sorted(zip(filled.tolist(), range(count), strict=True))
        for group in members:
            load, fold = heap[0]
            fold_of_group[group] = fold
            heapq.heapreplace(heap, (load + loads[group], fold))
    return fold_of_group[groups]


def _generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise ValueError(f"seed must be an integer that is not negative, not {seed!r}.") from error


def _from_count(data: Dataset, count: int, groups: np.ndarray | None, seed: Any) -> list[Split]:
    n = np.count_nonzero(data.weights)
    if count < 2:
        raise ValueError(f"folds must be at least 2, but got {count}.")
    if count > n:
        which = "rows" if n == len(data.y) else "rows with positive weight"
        raise ValueError(f"There are more folds ({count}) than {which} ({n}).")
    rng = _generator(seed)
    ids = _deal_rows(data, count, rng) if groups is None else _deal_groups(data, count, groups, rng)
    return _from_ids(np.arange(count), ids)


def _from_ids(labels: np.ndarray, ids: np.ndarray) -> list[Split]:
    if len(labels) < 2:
        raise ValueError("folds holds only one fold id; at least 2 folds are needed.")
    rows_by_fold = np.argsort(ids, kind="stable").astype(np.int32)
    tests = np.split(rows_by_fold, np.cumsum(np.bincount(ids))[:-1])
    return [
        Split(f"fold {label!r}", test) for label, test in zip(labels.tolist(), tests, strict=True)
    ]


def _row_indices(given: Any, n: int, what: str) -> np.ndarray:
    rows = np.asarray(given)
    if rows.dtype == bool and rows.shape == (n,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise ValueError(f"The {what} must be integer row positions, or a mask over all rows.")
    if rows.size and not 0 <= rows.min() <= rows.max() < n:
        raise ValueError(
            f"The {what} must be row positions from 0 to {n - 1}, but some are out of range."
        )
    return rows.astype(int)


def _from_pairs(pairs: Iterable, n: int, kept: np.ndarray | None = None) -> list[Split]:
    """Check pairs of positions among `n` rows, and renumber them for the `kept` rows alone."""
    splits, places = [], np.full(n, -1)
    places[slice(None) if kept is None else kept] = np.arange(n if kept is None else len(kept))
    for number, pair in enumerate(pairs):
        name = f"fold {number}"
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(
                f"folds must be {FORMS}, but item {number} is not a (train, test) pair."
            )
        train = _row_indices(pair[0], n, f"training rows of {name}")
        test = _row_indices(pair[1], n, f"test rows of {name}")
        if len(shared := test[np.bincount(train, minlength=n)[test] > 0]):
            raise ValueError(
                f"In {name} the training and test rows overlap, at row {shared[0]} for one."
            )
        test, train = (places[rows][places[rows] >= 0] for rows in (test, train))
        splits.append(Split(name, test, train))
    if not splits:
        raise ValueError("folds is empty.")
    return splits


def _from_splitter(data: Dataset, splitter: Any, groups: Any) -> list[Split]:
    reader = data.reader
    # A PredefinedSplit holds an id for each given row, dropped or not.
    if len(getattr(splitter, "test_fold", ())) == reader.n_given:
        return _from_pairs(splitter.split(), reader.n_given, reader.kept)
    X = data.design.values if reader.table is None else reader.keep(reader.table)
    if isinstance(X, OutOfCoreArray):
        X = X.base if X.kept_rows is None else np.broadcast_to(np.nan, X.shape)
    return _from_pairs(splitter.split(X, data.labels(), groups), reader.n)


def _from_listing(data: Dataset, folds: Any) -> list[Split]:
    """Read one fold id per row, or (train, test) pairs."""
    reader, ndim = data.reader, getattr(folds, "ndim", None)
    if isinstance(folds, str | bytes) or not isinstance(folds, Iterable) or ndim == 0:
        raise ValueError(f"folds must be {FORMS}, not {folds!r}.")
    if ndim in (1, 2):
        return _from_ids(*reader.labels(folds, "folds"))
    items = list(folds)
    if items and not isinstance(items[0], tuple | list | np.ndarray):
        return _from_ids(*reader.labels(items, "folds"))
    return _from_pairs(items, reader.n_given, reader.kept)


def takes_groups(splitter: Any) -> bool:
    """Ask scikit-learn's splitters; any other is trusted to use what it is given."""
    if not type(splitter).__module__.startswith("sklearn."):
        return True
    return bool(splitter.get_metadata_routing().consumes("split", ["groups"]))


def _check_split(data: Dataset, split: Split, totals: np.ndarray) -> None:
    """Check one fold, given the count of weighted rows in each class (or of all rows)."""
    held_out = _class_counts(data, split.test)
    trained = totals - held_out if split.train is None else _class_counts(data, split.train)
    for counts, part in ((trained, "training"), (held_out, "held-out")):
        if not counts.any():
            raise ValueError(f"There is no weight on the {part} rows of {split.name}.")
    if data.classes is None and not trained[-1]:
        raise ValueError(f"Every count is 0 in the training rows of {split.name}.")
    if data.classes is not None and not trained.all():
        lack = "hold only one class"
        if len(trained) > 2:
            lack = f"lack the class {data.classes.tolist()[trained.argmin()]!r}"
        raise ValueError(
            f"The training rows of {split.name} {lack}. Each class needs at least two rows, and "
            "any folds that you give must be stratified."
        )


def _class_counts(data: Dataset, rows: Any) -> np.ndarray:
    strata = _strata(data, rows)[data.weights[rows] > 0]
    return np.bincount(strata, minlength=_n_strata(data))


def _agree_on(folds: Any, seed: Any) -> None:
    """Check that several processes will all make the same folds."""
    is_flat_list = isinstance(folds, list) and all(map(np.isscalar, folds))
    is_ids = is_flat_list or getattr(folds, "ndim", 0) == 1
    kind = folds if is_integer(folds) or isinstance(folds, str) else "ids" if is_ids else None
    check_processes_agree({"folds": kind})
    if kind is None or not is_integer(seed):
        raise ValueError(
            'Several processes need a number as seed, and a count, ids or "loo" as folds.'
        )


def make_folds(data: Dataset, folds: Any, groups: Any, seed: Any) -> Sequence[Split]:
    """Check `folds` and `groups`, and return the splits."""
    if hasattr(folds, "to_numpy") and not is_pandas(folds):  # a Polars or Arrow column
        folds = np.asarray(folds)
    splitter = hasattr(folds, "split") and not isinstance(folds, str | bytes)
    if isinstance(data.design.values, DistributedArray):
        _agree_on(folds, seed)
    if groups is not None:
        if not (is_integer(folds) or (splitter and takes_groups(folds))):
            raise ValueError(
                "groups would go unused with these folds. Give a count, or a splitter that keeps "
                "groups whole, such as GroupKFold."
            )
        group_labels, groups = data.reader.labels(groups, "groups")
    totals = _class_counts(data, slice(None))
    splits: Sequence[Split]
    if isinstance(folds, str) and folds == "loo":
        splits = LeaveOneOut(np.flatnonzero(data.weights))
        # Only a row that is alone in its class can leave a fold that cannot be fitted.
        lonely = splits.rows[totals[_strata(data, splits.rows)] == 1]
        for split in LeaveOneOut(lonely):
            _check_split(data, split, totals)
        return splits
    if is_integer(folds):
        splits = _from_count(data, int(folds), groups, seed)
    elif splitter:
        splits = _from_splitter(data, folds, None if groups is None else group_labels[groups])
    else:
        splits = _from_listing(data, folds)
    for split in splits:
        _check_split(data, split, totals)
    return splits


def make_halves(data: Dataset, count: int, groups: Any, seed: Any) -> list[Split]:
    """Draw `count` random halves of the rows, in complementary pairs, as two folds would be."""
    if isinstance(data.design.values, DistributedArray):
        _agree_on(count, seed)
    rng, totals = _generator(seed), _class_counts(data, slice(None))
    codes = None if groups is None else data.reader.labels(groups, "groups")[1]
    pairs = (_from_count(data, 2, codes, rng) for _ in range(count))
    halves = zip(range(count), chain.from_iterable(pairs), strict=False)
    splits = [half._replace(name=f"resample {number}") for number, half in halves]
    for split in splits:
        _check_split(data, split, totals)
    return splits
