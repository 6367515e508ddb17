"""Taking an estimate's fake tensors out of caches, where they would break the next real run."""

import functools
import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import ReferenceType

from torch import Tensor

from inspector.capture.search import search

_Memoized = type(functools.cache(print))
_LARGEST_CACHE = 100_000


@contextmanager
def clearing_caches(made: list[ReferenceType[Tensor]]) -> Iterator[None]:
    """The block adds its fake tensors to `made`."""
    try:
        yield
    finally:
        if _alive(made):
            _clear(_alive(made))
    if left := _alive(made):
        warnings.warn(
            f"A variable outside the model still holds a fake tensor of shape {list(left[0].shape)}"
            " from this estimate. It has no values: reset that variable before a real run.",
            stacklevel=1,
        )


def _alive(made: list[ReferenceType[Tensor]]) -> list[Tensor]:
    return [tensor for reference in made if (tensor := reference()) is not None]


def _clear(fakes: list[Tensor]) -> None:
    ids = set(map(id, fakes))
    for cache in [each for each in gc.get_objects() if type(each) is _Memoized]:
        if not ids.isdisjoint(map(id, search(cache, _LARGEST_CACHE).tensors)):
            cache.cache_clear()
    groups = [each for each in gc.get_referrers(*fakes) if type(each) is tuple]
    ids.update(map(id, groups))
    for table in [each for each in gc.get_referrers(*fakes, *groups) if isinstance(each, dict)]:
        for key, value in list(table.items()):
            # A name is a variable or an attribute, which its code expects to find.
            if id(value) in ids and not (isinstance(key, str) and key.isidentifier()):
                del table[key]
    del fakes[:], groups
    gc.collect()
