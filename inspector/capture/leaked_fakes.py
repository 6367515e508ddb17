"""Taking an estimate's fake tensors out of caches, where they would break the next real run."""

import functools
import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from torch.utils.weak import WeakIdKeyDictionary

from inspector.capture.search import search

_Memoized = type(functools.cache(print))
_LARGEST_CACHE = 100_000


@contextmanager
def clearing_caches(made: WeakIdKeyDictionary) -> Iterator[None]:
    """The block adds its fake tensors to `made`, each with whether it depends on no weight."""
    try:
        yield
    finally:
        if made:
            _clear_memoized(set(map(id, made)))
            # What does depend on a weight is a result that the user collects, and no cache.
            _drop_from_dicts([tensor for tensor, is_weightless in made.items() if is_weightless])
            gc.collect()
    if made:
        warnings.warn(
            f"A variable still holds a fake tensor of shape {list(next(iter(made)).shape)} from"
            " this estimate. It has no values: reset that variable before a real run.",
            stacklevel=1,
        )


def _clear_memoized(ids: set[int]) -> None:
    for cache in [each for each in gc.get_objects() if type(each) is _Memoized]:
        if not ids.isdisjoint(map(id, search(cache, _LARGEST_CACHE).tensors)):
            cache.cache_clear()


def _drop_from_dicts(values: list[object]) -> None:
    values += [each for each in gc.get_referrers(*values) if type(each) is tuple]
    ids = set(map(id, values))
    for table in [each for each in gc.get_referrers(*values) if issubclass(type(each), dict)]:
        for key, value in list(table.items()):
            # A name is a variable or an attribute, which its code expects to find.
            if id(value) in ids and not (isinstance(key, str) and key.isidentifier()):
                del table[key]
