"""The rule that puts the pairs to the values, once the names have left some doubt."""

from collections.abc import Iterable, Iterator

from msacc_nb.core import LayoutError, align
from msacc_nb.errors import joined
from msacc_nb.pairing.by_value.learning import Learnt, Named, by_name, learn
from msacc_nb.pairing.by_value.lessons import Lesson, Lineup, Views
from msacc_nb.pairing.by_value.limits import SEVERAL
from msacc_nb.pairing.by_value.lineups import line_up
from msacc_nb.pairing.by_value.namesakes import Namesakes
from msacc_nb.pairing.by_value.passes import ModelPass
from msacc_nb.pairing.by_value.windows import histories, windows
from msacc_nb.pairing.given_views import golden_name
from msacc_nb.readers.rules import Pair, Side, View
from msacc_nb.tables.state_dicts import is_checkpoint

_NO_COUNTERPART = "the golden has no tensor with its values, and none in its place"
_ANOTHER_TENSOR = f"the golden's {{}} is another tensor; {_NO_COUNTERPART}"
_OF_THE_BATCH = "its shape follows how the tokens are batched, which differs in the golden"
_PAST_THE_END = "its tokens come after the last of the golden's"


def _goldens_of_absent(lineup: Lineup, found: Iterable[Learnt]) -> set[str]:
    """What was learnt from another pass does not stand in for a tensor that this one lacks."""
    present: set[str] = set()
    absent: set[str] = set()
    for one in found:
        for name, lesson in one.lessons.items():
            (present if name in lineup.actual.rows else absent).update(lesson.goldens)
    return absent - present


class ByValue:
    """`pairs` are the better ones. `copies` and `claimed` are rows of the golden, as in `Learnt`."""

    def __init__(self, actual: Side, golden: Side, pairs: list[Pair]) -> None:
        self._actual, self._golden, self._before = actual, golden, pairs
        self.pairs = pairs.copy()
        self.copies: set[int] = set()
        self.claimed: set[int] = set()
        self.is_port = False
        """Whether some tensors have goldens that their names do not give."""
        self.has_other_tokens = False
        """Whether one side decodes, packs or pads the tokens otherwise."""
        self._namesakes = Namesakes(actual, golden, pairs)
        self._are_weights = is_checkpoint(actual.op)
        for ranks in line_up(actual, golden, has_tokens=not self._are_weights):
            self._pair_scope(ranks)

    def _pair_scope(self, ranks: list[list[Lineup]]) -> None:
        learnt: dict[str, Learnt] = {}
        for lineups in ranks:
            if learnt and not self._shares_golden(lineups[0], learnt):
                continue
            placed = [one for one in lineups if not len(one.tokens.tokens) or (one.tokens.tokens >= 0).any()]
            largest = max(placed, key=lambda one: int((one.tokens.tokens >= 0).sum()))
            for lineup in (largest, placed[0], placed[-1]):
                if not learnt.keys() >= lineup.actual.rows.keys():
                    found = learn(lineup, self._named(lineup))
                    learnt = dict.fromkeys(lineup.actual.rows, found) | learnt
            is_bold = self._namesakes.rule or (largest.tokens.tokens < 0).any()
            due = SEVERAL if is_bold else int(not largest.tokens.is_plain)
            if learnt[next(iter(largest.actual.rows))].agreeing < due:
                continue
            for lineup, history in zip(lineups, histories(lineups), strict=True):
                if lineup in placed:
                    self._apply(lineup, history, learnt)
                else:
                    for row in lineup.actual.rows.values():
                        self.pairs[row] = Pair(View(row), note=_PAST_THE_END)

    def _shares_golden(self, lineup: Lineup, learnt: dict[str, Learnt]) -> bool:
        """One rank's golden is another's only if the ranks share out its tensors. Otherwise they have other data."""
        if lineup.tokens.main.place.rank in (None, lineup.actual.place.rank) or not lineup.tokens.is_plain:
            return True
        lessons = (found.lessons.get(name) for name, found in learnt.items())
        return any(lesson and lesson.recipe.shares > 1 for lesson in lessons)

    def _is_given(self, row: int) -> bool:
        """By the user, by a graph, or by being a weight's own key."""
        actual, wanted = self._actual, self._actual.wanted
        is_users = row in wanted.fixed and not wanted.listed.get(row)
        return is_users or bool(actual.origin[row]) or self._are_weights

    def _fits(self, pair: Pair) -> bool:
        if not pair.golden or pair.golden.obstacle:
            return False
        try:
            if pair.golden.start is None and not pair.golden.expression:
                align(self._actual.form[pair.row], self._golden.form[pair.golden_row])
        except LayoutError, KeyError:
            return False
        return True

    def _named(self, lineup: Lineup) -> Named:
        named = Named({}, {}, {}, set(), bool(self._namesakes.rule))
        golden, wanted = lineup.tokens.main, self._actual.wanted
        for name, row in lineup.actual.rows.items():
            pair, namesake = self._before[row], self._namesakes.of(lineup, name)
            goldens = tuple(other for other in (pair.golden.rows if pair.golden else ()) if other in golden.keys)
            if namesake:
                named.namesakes[row] = golden.rows[namesake]
            if goldens and self._fits(pair) and (row in wanted.fixed or not named.is_unwrapped):
                named.paired[row] = goldens
            if namesake and self._is_given(row):
                named.given[row] = goldens or (golden.rows[namesake],)
            is_listed = row in wanted.listed and not wanted.listed[row]
            is_explained = pair.rivals is not None or pair.actual.factors
            is_weight = self._are_weights and pair.golden and len(lineup.ranks) < 2
            if pair.is_final or is_explained or is_weight or (is_listed and not namesake):
                named.closed.add(row)
        return named

    def _apply(self, lineup: Lineup, history: int, learnt: dict[str, Learnt]) -> None:
        golden, cropped = lineup.tokens.main, []
        found = {id(learnt[name]): learnt[name] for name in lineup.actual.rows if name in learnt}.values()
        claimed = {name for one in found for name in one.claimed}
        is_port = any(one.is_port for one in found)
        by_prefix = self._namesakes.rule
        for name, row in lineup.actual.rows.items():
            before, known, namesake = self._before[row], learnt.get(name), self._namesakes.of(lineup, name)
            if before.is_final or before.actual.factors:
                continue
            if by_prefix and row not in self._actual.wanted.fixed:
                self.pairs[row] = before.refused(_NO_COUNTERPART)
            if known and name in known.disowned:
                self.pairs[row] = before.refused(_ANOTHER_TENSOR.format(golden.name_of(namesake or "")))
                continue
            lesson = known.lessons.get(name) if known else None
            rule, goldens = (lesson.rule, lesson.goldens) if lesson else ("", (namesake,))
            rule, other = rule or by_prefix, golden.rows.get(goldens[0] or "")
            if views := next(self._views(lineup, name, lesson, namesake), None):
                self._pair(views, rule, lesson)
            elif other is not None and len(goldens) == 1 and (window := windows(lineup, history, row, other)):
                cropped.append((window, rule))
            else:
                if other is not None and (rule or not (before.golden or lineup.tokens.is_plain)):
                    self._pair(Views(View(row), _unfitting(golden, lesson) or View(other), ""), rule, None)
                is_other = is_port and not lesson and (self._actual.io[row] == "input" or namesake in claimed)
                self._withdraw(lineup, row, is_port=is_port, is_other=is_other)
        for window, rule in cropped if len(cropped) > 1 or not lineup.tokens.is_plain else ():
            self._pair(window, rule, None)
        is_port |= bool(by_prefix)
        self.is_port |= is_port
        self.has_other_tokens |= not lineup.tokens.is_plain
        claimed -= _goldens_of_absent(lineup, found)
        for one in lineup.drawn_on if is_port else ():
            self.claimed.update(
                row for name, row in one.rows.items() if name in claimed or self._namesakes.is_wrapper(row)
            )
            self.copies.update(one.rows[name] for it in found for name in it.copies if name in one.rows)

    def _withdraw(self, lineup: Lineup, row: int, *, is_port: bool, is_other: bool) -> None:
        """A namesake of another shape is an error, unless it is known to be another tensor."""
        pair = self.pairs[row]
        if self._is_given(row) or self._fits(pair) or pair.rivals is not None:
            return
        if not pair.golden:
            self.pairs[row] = pair.refused(_NO_COUNTERPART) if is_port else pair
        elif not lineup.tokens.is_plain and (self._actual.io[row] == "input" or len(lineup.actual.shape(row)) == 4):
            self.pairs[row] = pair.refused(_OF_THE_BATCH)
        elif is_other:
            self.pairs[row] = pair.refused(_ANOTHER_TENSOR.format(pair.name))

    def _views(self, lineup: Lineup, name: str, lesson: Lesson | None, namesake: str | None) -> Iterator[Views]:
        lessons = [lesson] if lesson else []
        if namesake and not lineup.tokens.is_plain and not (lesson and lesson.goldens != (namesake,)):
            lessons += by_name(lineup, lineup.actual.rows[name], namesake)
        return filter(None, (lineup.views(name, one) for one in lessons))

    def _pair(self, views: Views, rule: str, lesson: Lesson | None) -> None:
        row = views.actual.row
        before = self._before[row]
        is_same = before.golden_row == views.golden.row and not (rule or views.actual.expression)
        is_plain_shard = lesson and not lesson.recipe.combines and before.golden and before.golden.start
        if is_same and (is_plain_shard or not (views.golden.expression or (before.golden and before.golden.others))):
            return
        name = golden_name(self._golden, views.golden, self._actual.place[row])
        self.pairs[row] = Pair(
            views.actual, views.golden, name, joined(rule or (before.golden and before.note), views.note)
        )


def _unfitting(golden: ModelPass, lesson: Lesson | None) -> View | None:
    """Several goldens that do not make this tensor as they do in other layers, which is an error."""
    if lesson is None or len(lesson.goldens) < 2:
        return None
    rows = [golden.rows[key] for key in lesson.goldens if key in golden.rows]
    why = "shapes differ: its goldens do not make a tensor of its shape here. Check that both runs had the same model"
    return View.of(rows, "", lesson.recipe.SIGN)._replace(obstacle=why)
