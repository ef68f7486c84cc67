"""Fuzz one parser with atheris, which must be installed.

python -m tests.fuzzing.fuzz TARGET SECONDS

The first input to raise from each place is kept in `found/TARGET/`, where the tests replay it.
"""

import hashlib
import random
import re
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

TOKEN = re.compile(rb'\[[^][]*\]|\{[^{}]*\}|"[^"]*"|[\w.+-]+')
ODD_VALUES = (
    b'null true [] {} "" "x" [[]] [null] {"a":1} [1.5] -1 0 1.5 1e999 NaN inf () (-1,) 99999999999999999999999'.split()
)


def mutate(data, max_size, seed):
    """Flipped bytes seldom get past a text parser, so half the time a whole token is swapped for an odd one."""
    chance = random.Random(seed)
    tokens = [match for start in (0, chance.randrange(len(data) + 1)) for match in TOKEN.finditer(data, start)]
    if not tokens or chance.random() < 0.5:
        return atheris.Mutate(data, max_size)
    start, stop = chance.choice(tokens).span()
    value = chance.choice([chance.choice(ODD_VALUES), chance.choice(ODD_VALUES), chance.choice(tokens)[0], b""])
    return (data[:start] + value + data[stop:])[:max_size]


def main(name, seconds):
    with (
        atheris.instrument_imports(include=["msacc_nb"], exclude=["msacc_nb.core.kernels"]),
        tempfile.TemporaryDirectory() as top,
    ):
        from tests.fuzzing.targets import TARGETS, attempt

        folder, corpus = Path(top, "files"), Path(top, "corpus")
        folder.mkdir(), corpus.mkdir()
        path, read = TARGETS[name](folder)
        (corpus / "seed").write_bytes(path.read_bytes())
        read()
        places = set()

        def test_one(data):
            try:
                attempt(path, read, data)
            except Exception as error:
                ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "msacc_nb" in frame.filename]
                if (place := f"{ours[-1].filename}:{ours[-1].lineno}") not in places:
                    places.add(place)
                    print(f"FOUND {name} {place} {error!r:.200}", flush=True)
                    found = Path(__file__).parent / "found" / name
                    found.mkdir(parents=True, exist_ok=True)
                    (found / hashlib.sha256(data).hexdigest()[:12]).write_bytes(data)

        limits = [
            f"-max_total_time={seconds}",
            "-len_control=0",
            "-timeout=10",
            "-rss_limit_mb=2000",
            "-print_final_stats=1",
        ]
        atheris.Setup(
            [sys.argv[0], str(corpus), f"-artifact_prefix={tempfile.gettempdir()}/{name}-", *limits],
            test_one,
            custom_mutator=mutate,
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
