"""Python's built-in functions and list methods, in the Python that the translator understands.

They are never run: like a user's helpers, they are written out wherever they are called.
"""

from collections.abc import Iterator
from typing import Any

#: Stands for an argument that was not given.
NOTHING = "<nothing>"
_SHORT_RUN = 16


def _items(first: Any, rest: Any) -> Any:
    return (first, *rest) if rest else first


def _extreme(items: Any, key: Any, default: Any, is_max: bool) -> Any:
    best: Any = NOTHING
    best_rank: Any = None
    for item in items:
        rank = item if key is None else key(item)
        if best_rank is None or (rank > best_rank if is_max else rank < best_rank):
            best, best_rank = item, rank
    if best_rank is not None:
        return without_nothing(best)
    if default is NOTHING:
        raise ValueError("`min` or `max` is given no items: test for that, or give it `default=`")
    return default


def without_nothing(value: Any) -> Any:
    """Translated as the value, less the type that it is known not to have here."""


def min_(first: Any, /, *rest: Any, key: Any = None, default: Any = NOTHING) -> Any:
    return _extreme(_items(first, rest), key, default, is_max=False)


def max_(first: Any, /, *rest: Any, key: Any = None, default: Any = NOTHING) -> Any:
    return _extreme(_items(first, rest), key, default, is_max=True)


def sum_(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def prod_(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_(items: Any, /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any, /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def next_(items: Any, default: Any = NOTHING, /) -> Any:
    for item in items:
        return item
    if default is NOTHING:
        raise ValueError("`next` is given no items: give it a default, as in `next(items, None)`")
    return default


def enumerate_(iterable: Any, start: int = 0) -> Iterator[Any]:
    for item in iterable:
        yield start, item
        start += 1


def reversed_(items: Any, /) -> Iterator[Any]:
    for index in range(len(items) - 1, -1, -1):
        yield items[index]


def filter_(function: Any, items: Any, /) -> Iterator[Any]:
    for item in items:
        if item if function is None else function(item):
            yield item


def map_(function: Any, items: Any, /) -> Iterator[Any]:
    for item in items:
        yield function(item)


def chain_(*parts: Any) -> Iterator[Any]:
    for part in parts:
        yield from part


def zip_(*pools: Any, strict: bool = False) -> Iterator[Any]:
    length = len(pools[0])
    for pool in pools[1:]:
        if strict and len(pool) != length:
            raise ValueError("`zip` is given items of different lengths")
        length = min(length, len(pool))
    for index in range(length):
        yield _across(pools, index)


def _across(pools: Any, index: int) -> Any:
    return (pools[0][index], *_across(pools[1:], index)) if pools else ()


def combinations_(iterable: Any, r: int) -> Iterator[Any]:
    return _combinations(iterable, r, 0, 1)


def combinations_with_replacement_(iterable: Any, r: int) -> Iterator[Any]:
    return _combinations(iterable, r, 0, 0)


def _combinations(pool: Any, count: int, start: int, gap: int) -> Iterator[Any]:
    if count == 0:
        yield ()
    else:
        for index in range(start, len(pool) - gap * (count - 1)):
            first = pool[index]
            for rest in _combinations(pool, count - 1, index + gap, gap):
                yield (first, *rest)


def permutations_(iterable: Any, r: int) -> Iterator[Any]:
    return _permutations(iterable, r, ())


def _permutations(pool: Any, count: int, taken: Any) -> Iterator[Any]:
    if count == 0:
        yield ()
    else:
        for index in range(len(pool)):
            if index not in taken:
                for rest in _permutations(pool, count - 1, (*taken, index)):
                    yield (pool[index], *rest)


def product_(*pools: Any, repeat: int = 1) -> Iterator[Any]:
    pools *= repeat
    if not pools:
        yield ()
    else:
        for first in pools[0]:
            for rest in product_(*pools[1:]):
                yield (first, *rest)


def sorted_(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    """A stable sort: insertion within short runs, which are then merged."""
    ranked = [(item if key is None else key(item), item) for item in items]
    count = len(ranked)
    for index in range(count):
        moving, place = ranked[index], index
        while place % _SHORT_RUN and _precedes(moving, ranked[place - 1], reverse):
            ranked[place] = ranked[place - 1]
            place -= 1
        ranked[place] = moving
    width = _SHORT_RUN
    while width < count:
        runs = list(ranked)
        for start in range(0, count, 2 * width):
            left, right, stop = start, start + width, min(start + 2 * width, count)
            for place in range(start, stop):
                if right < stop and (
                    left == start + width or _precedes(runs[right], runs[left], reverse)
                ):
                    ranked[place], right = runs[right], right + 1
                else:
                    ranked[place], left = runs[left], left + 1
        width *= 2
    return [pair[1] for pair in ranked]


def _precedes(one: Any, other: Any, reverse: bool) -> Any:
    return other[0] < one[0] if reverse else one[0] < other[0]


def divmod_(one: Any, other: Any, /) -> Any:
    return one // other, one % other


def degrees_(angle: Any, /) -> Any:
    return float(angle) * 57.29577951308232


def radians_(angle: Any, /) -> Any:
    return float(angle) * 0.017453292519943295


def contains(items: Any, wanted: Any) -> bool:
    return any(item == wanted for item in items)


def joined(one: Any, other: Any) -> Any:
    return [*one, *other]


def repeated(items: Any, times: int) -> Any:
    return [item for _ in range(times) for item in items]


def sliced(items: Any, start: int, stop: int, step: int) -> Any:
    return [items[index] for index in range(start, stop, step)]


def power(base: Any, exponent: Any, one: Any) -> Any:
    if exponent < 0:
        raise ValueError("an integer is raised to a negative power: make it a float first")
    for _ in range(exponent):
        one = one * base
    return one


def list_extend(items: Any, more: Any, /) -> None:
    for item in list(more):
        items.append(item)


def list_sort(items: Any, /, *, key: Any = None, reverse: bool = False) -> None:
    for index, item in enumerate(sorted(items, key=key, reverse=reverse)):
        items[index] = item


def list_reverse(items: Any, /) -> None:
    for index, item in enumerate(items[::-1]):
        items[index] = item


def list_index(items: Any, wanted: Any, /) -> int:
    for index, item in enumerate(items):
        if item == wanted:
            return index
    raise ValueError("the item is not in the list")


def list_count(items: Any, wanted: Any, /) -> int:
    return sum(1 for item in items if item == wanted)


def list_copy(items: Any, /) -> Any:
    return list(items)


def dict_get(mapping: Any, key: Any, default: Any = None, /) -> Any:
    return mapping[key] if key in mapping else default  # noqa: SIM401
