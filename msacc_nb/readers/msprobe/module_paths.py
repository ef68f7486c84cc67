"""Which of the golden's modules each of the run's is, by its path."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from msacc_nb.tables import grouped

type Path = tuple[str, ...]

_WRAPPERS = frozenset(("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"))
_DEEPEST_PREFIX = 4
_MOST_NAMESAKES = 8
_LEAST_AGREEING = 3


def same_modules(
    mine: Mapping[str, str], theirs: Mapping[str, str], agree: Callable[[str, str], bool]
) -> dict[str, str]:
    """Each side gives its paths, with their classes. `agree` says whether two modules' statistics do."""
    plain, golden_plain = _unwrapped(mine), _unwrapped(theirs)
    found = {name: golden_plain[path] for path, name in plain.items() if path in golden_plain}
    votes = Counter(_prefixes(plain, golden_plain))
    for (prefix, other), count in votes.most_common(_MOST_NAMESAKES):
        if count <= len(found) or 2 * count <= min(len(plain), len(golden_plain)):
            break
        moved = (
            (name, (*other, *path[len(prefix) :])) for path, name in plain.items() if path[: len(prefix)] == prefix
        )
        pairs = {name: golden_plain[path] for name, path in moved if path in golden_plain}
        # An encoder's paths are also a decoder's, but for the prefix.
        is_wrapper = not (prefix and other) and count >= _LEAST_AGREEING
        if is_wrapper or sum(agree(*pair) for pair in pairs.items()) >= min(_LEAST_AGREEING, count):
            taken = set(pairs.values())
            found = {name: golden for name, golden in found.items() if golden not in taken} | pairs
            break
    found |= {name: name for name in mine.keys() & theirs.keys() - found.keys() - set(found.values())}
    return _renumbered(found, mine, theirs)


def _unwrapped(names: Mapping[str, str]) -> dict[Path, str]:
    """A wrapper and what it wraps then have one path, which goes to the inner one."""
    return {tuple(part for part in name.split(".") if part and part not in _WRAPPERS): name for name in sorted(names)}


def _prefixes(mine: Mapping[Path, str], theirs: Mapping[Path, str]) -> Iterator[tuple[Path, Path]]:
    """For any two paths that end alike, the two beginnings."""
    golden_heads = grouped((tail, head) for path in theirs for head, tail in _splits(path))
    for path in mine:
        for head, tail in _splits(path):
            for other in golden_heads.get(tail, ())[:_MOST_NAMESAKES]:
                if head[-1:] != other[-1:] or (head != other and not (head and other)):
                    yield head, other


def _splits(path: Path) -> Iterator[tuple[Path, Path]]:
    for depth in range(min(len(path), _DEEPEST_PREFIX) + 1):
        if depth and path[depth - 1].isdecimal():  # another layer is no other prefix
            return
        yield path[:depth], path[depth:]


def _renumbered(found: dict[str, str], mine: Mapping[str, str], theirs: Mapping[str, str]) -> dict[str, str]:
    """A module more in a Sequential shifts the numbers of the rest. Those then pair by their turn in their class."""
    children, golden_children = _numbered_children(mine), _numbered_children(theirs)
    for names in children.values():
        odd = [name for name in names if name in found and mine[name] != theirs[found[name]]]
        others = golden_children.get(found[odd[0]].rpartition(".")[0], []) if odd else []
        classes = grouped((mine[name], name) for name in names)
        golden_classes = grouped((theirs[name], name) for name in others)
        has_moved = any(mine[name] in golden_classes or theirs[found[name]] in classes for name in odd)
        if has_moved and len(names) != len(others):
            moves: dict[str, str | None] = dict.fromkeys(names)
            for kind, members in classes.items():
                if len(members) == len(golden_classes.get(kind, ())):
                    moves |= dict(zip(members, golden_classes[kind], strict=True))
            _move(found, moves, mine, theirs)
    return found


def _move(
    found: dict[str, str], moves: Mapping[str, str | None], mine: Mapping[str, str], theirs: Mapping[str, str]
) -> None:
    """Siblings go to these paths, or to none, with all that is inside them."""
    depth = next(iter(moves)).count(".") + 1
    for name in mine:
        parts = name.split(".")
        if (head := ".".join(parts[:depth])) in moves:
            found.pop(name, None)
            if (target := moves[head]) and (other := ".".join((target, *parts[depth:]))) in theirs:
                found[name] = other


def _numbered_children(names: Mapping[str, str]) -> dict[str, list[str]]:
    numbered = sorted(
        (name for name in names if name.rpartition(".")[2].isdecimal()), key=lambda name: (len(name), name)
    )
    return grouped((name.rpartition(".")[0], name) for name in numbered)
