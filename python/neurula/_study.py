"""Many runs that are compared."""

import itertools
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

from . import _arguments, _native
from ._evolve import evolve
from ._progress import Progress
from ._simulator import FileSimulators

#: As in the extension, which would refuse more only after they had all been listed.
MAX_RUNS = 100_000


class Summary(NamedTuple):
    """How the finished runs of a variant did by one `measure`, with 95% bootstrap intervals. It is a row of summary.csv."""

    variant: str
    measure: str
    runs: int
    median: float
    median_interval: tuple[float, float] | None
    mean: float
    mean_interval: tuple[float, float] | None


class FailedRun(NamedTuple):
    """A run of a study that gave no result."""

    variant: str
    seed: int
    cause: str


@dataclass(frozen=True)
class StudyResult:
    """How a study ended.

    Attributes:
        folder: Where results.csv, summary.csv, study.html and the runs' own folders are.
        summaries: By variant, and then by measure. Under MPI only rank 0 has them.
        failures: The runs that are in neither table.
    """

    folder: Path
    summaries: list[Summary]
    failures: list[FailedRun]


def _labelled(factor: str, values: Any) -> list[tuple[str, Any]]:
    """A label names a folder, so it must be the same each time that the program runs."""
    if isinstance(values, Mapping):
        return [(str(label), value) for label, value in values.items()]
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"the sweep of `{factor}` must be a list of values, not {values!r}")
    try:
        return [(value if isinstance(value, str) else _arguments.options(value), value) for value in values]
    except TypeError:
        raise TypeError(f"the values of `{factor}` need names; give a dict from a name to each") from None


def _summary(entry: dict[str, Any]) -> Summary:
    median, mean = entry["median"], entry["mean"]
    intervals = [own["interval"] and tuple(own["interval"]) for own in (median, mean)]
    return Summary(
        entry["variant"], entry["measure"], entry["runs"], median["value"], intervals[0], mean["value"], intervals[1]
    )


def study(
    task: Any,
    *,
    seeds: SupportsIndex | Iterable[int] | None = None,
    sweep: Mapping[str, Sequence[Any] | Mapping[str, Any]] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | None = None,
    **settings: Any,
) -> StudyResult:
    """Runs `evolve` with each seed and each combination of some values, and writes two tables and a page that compare them.

    A run that fails gives a warning, and the others go on. Under MPI the ranks share the runs. Ctrl-C is raised after the
    files have been written.

    Args:
        task: As for `evolve`. Or the path of a study file, which then gives the seeds and all values itself.
        seeds: How many, from 0, or the seeds themselves: 10.
        sweep: For some arguments of `evolve`, `task` included, a list of values or a dict that names them.
        out: The study's folder. The default is a new one under `runs/`.
        resume: Whether to go on with the study in `out`, or with the latest under `runs/`, if there is one.
        progress: Whether to show a bar. By default a terminal and a notebook get one.
        settings: Arguments of `evolve` for every run.
    """
    with Progress(progress) as bar:
        if isinstance(task, str | os.PathLike) and Path(task).suffix.lower() == ".toml":
            if seeds is not None or sweep or settings:
                raise TypeError("a study file gives the seeds and all values itself")
            with FileSimulators() as simulators:
                folder, text = _native.study_file(task, simulators.make, (out, resume, bar.update))
        else:
            factors = {factor: _labelled(factor, values) for factor, values in (sweep or {}).items()}
            if taken := {"seed", "out", "resume", "progress"} & {*factors, *settings}:
                raise TypeError(f"a study gives each run its `{taken.pop()}`")
            variants = list(itertools.islice(itertools.product(*factors.values()), MAX_RUNS + 1))

            def run(variant: int, seed: int, folder: Path) -> None:
                swept = {factor: value for factor, (_, value) in zip(factors, variants[variant], strict=True)}
                evolve(**({"task": task} | settings | swept), seed=seed, out=folder, resume=True, progress=False)

            if not isinstance(seeds, Iterable):
                seeds = range(10 if seeds is None else _arguments.count(seeds, "`seeds`"))
            chosen = [_arguments.count(seed, "a seed") for seed in itertools.islice(seeds, MAX_RUNS + 1)]
            labels = [[label for label, _ in variant] for variant in variants]
            folder, text = _native.study(list(factors), labels, chosen, run, (out, resume, bar.update))
    outcome = json.loads(text)
    result = StudyResult(
        folder, list(map(_summary, outcome["summaries"])), [FailedRun(**own) for own in outcome["failures"]]
    )
    if result.failures:
        variant, seed, cause = result.failures[0]
        message = f"{len(result.failures)} runs failed. One is {variant} with the seed {seed}: {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return result
