"""Ctrl-C in a search whose state is too large to be written at once."""

import functools
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from toys import files

import neurula as nr

STORED = Path(__file__).parents[2] / "tests/compatibility/stored/4/interrupted"
JOURNAL = "run/journal.safetensors"


def bowl(x):
    return -np.square(x - 0.5).sum()


def placed(x):
    return bowl(x), x[:2] + 0.5


def generations(folder):
    return len(Path(folder, "metrics.csv").read_text().splitlines()) - 1


def interrupt(function, after, **options):
    """Runs until a member of the generation that follows `after` raises what Ctrl-C does."""
    ended = []

    @functools.wraps(function)
    def fitness(x):
        if ended and ended[-1] >= after:
            raise KeyboardInterrupt
        return function(x)

    with pytest.raises(KeyboardInterrupt):
        nr.evolve(fitness, out="run", callback=lambda last, _: ended.append(last.number), **options)


@pytest.mark.parametrize(
    ("function", "dimensions", "options"),
    [
        (bowl, 2100, {"strategy": "cma"}),
        (placed, 20_000, {"strategy": "map-elites", "population": 4, "cells": [30, 30]}),
        (placed, 1500, {"strategy": "cma-mae", "population": 8, "emitters": 2, "diagonal": False, "cells": [4, 4]}),
    ],
    ids=["cma", "map-elites", "cma-mae"],
)
def test_every_generation_is_kept_without_a_new_checkpoint(function, dimensions, options):
    options = options | {"start": np.zeros(dimensions), "generations": 4, "checkpoint_seconds": 3600}
    interrupt(function, 2, **options)
    assert os.path.getsize(JOURNAL) < os.path.getsize("run/checkpoint.safetensors") / 100
    assert generations("run") == json.loads(Path("run/run.json").read_text())["generations"] == 2
    with pytest.raises(ValueError, match="already holds a run"):
        nr.evolve(function, out="run", **options)

    resumed = []
    nr.evolve(function, out="run", resume=True, callback=lambda last, _: resumed.append(last.number), **options)
    nr.evolve(function, out="unbroken", **options)
    assert resumed == [2, 3, 4] and files("run") == files("unbroken") and not os.path.exists(JOURNAL)


def test_an_update_under_way_is_given_up_with_all_of_its_generation():
    @functools.wraps(bowl)
    def fitness(x):
        calls.append(bowl(x))
        # Each call puts the alarm off, so it rings in the first long work after the second generation's members.
        if len(calls) > 2 * options["population"] + 1:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
        return calls[-1]

    calls, options = [], {"start": np.zeros(2100), "sigma": 0.01, "population": 1000, "generations": 2, "out": "run"}
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            nr.evolve(fitness, trial_interval=9, checkpoint_seconds=3600, **options)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert generations("run") == 1
    first = nr.evolve(bowl, trial_interval=9, **options | {"generations": 1, "out": "first"})
    assert max(calls) > first.history[0].best == bowl(nr.load("run").genome().astype(float))


def test_the_other_files_catch_up_with_a_checkpoint_that_was_just_written():
    interrupt(bowl, 2, start=np.zeros(2100), generations=2, trial_interval=5)
    assert generations("run") == 2 and not os.path.exists(JOURNAL)


def resume_stored(**options):
    options = {"start": np.zeros(3), "generations": 5, "resume": True, "out": "run"} | options
    return nr.evolve(bowl, **options)


def test_a_stored_journal_goes_on_and_an_outdated_one_is_dropped():
    shutil.copytree(STORED, "run")
    calls = []
    resumed = resume_stored(callback=lambda last, _: calls.append(last.number))
    assert calls == [3, 4, 5]
    np.testing.assert_allclose(resumed.best, resume_stored(out="unbroken").best, atol=1e-6)

    kept = files("run")
    shutil.copy(STORED / "journal.safetensors", JOURNAL)
    resume_stored()
    assert files("run") == kept and not os.path.exists(JOURNAL)


def test_a_journal_that_is_damaged_or_another_run_s_is_refused_and_kept():
    shutil.copytree(STORED, "run")
    stored = Path(JOURNAL).read_bytes()
    for damaged in (stored[:-9], stored[:-1] + bytes([stored[-1] ^ 1])):
        Path(JOURNAL).write_bytes(damaged)
        with pytest.raises(ValueError, match=r"journal\.safetensors.*(truncated|checksum is wrong)"):
            resume_stored()
        assert Path(JOURNAL).read_bytes() == damaged

    resume_stored(out="other", generations=2)
    Path("other/journal.safetensors").write_bytes(stored)
    with pytest.raises(ValueError, match="follows another checkpoint"):
        resume_stored(out="other")
