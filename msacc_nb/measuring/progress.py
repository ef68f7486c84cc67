"""A progress bar that appears only once the work has lasted a while."""

import time
import warnings
from typing import Any

PATIENCE_SECONDS = 1.0


class Progress:
    def __init__(self, total: int, *, enabled: bool) -> None:
        self._total, self._done = total, 0
        self._due = time.monotonic() + PATIENCE_SECONDS if enabled else float("inf")
        self._bar: Any = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, amount: int) -> None:
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif time.monotonic() >= self._due:
            # tqdm's own `delay` would still leave a widget in every notebook.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # it remarks when it falls back to text
                from tqdm.auto import tqdm

            layout = "{l_bar}{bar}| {elapsed}, {remaining} left"
            self._bar = tqdm(desc="Comparing", total=self._total, initial=self._done, leave=False, bar_format=layout)
