"""What Python's users expect of a package: imports, threads, forks, Ctrl-C, stubs, docs and a command."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from toys import files

import neurula as nr

ROOT = Path(__file__).parents[2]


def output_of(process):
    out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return out


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_importing_needs_only_numpy(python):
    script = "import sys, numpy; old = set(sys.modules); import neurula; print(*set(sys.modules) - old)"
    packages = {name.split(".")[0] for name in output_of(python("-c", script)).split()}
    assert packages - sys.stdlib_module_names - {"numpy"} == {"neurula"}


def test_the_stubs_are_the_module_and_everything_public_has_a_docstring(python):
    output_of(python("-m", "mypy.stubtest", "neurula._native"))
    for name in nr.__all__:
        own = vars(getattr(nr, name))
        methods = [
            value for key, value in own.items() if key[0] != "_" and (callable(value) or type(value) is property)
        ]
        assert all(item.__doc__ for item in [getattr(nr, name), *methods]), name


def test_the_examples_of_the_manual_run(python):
    """A million steps of MuJoCo would take minutes, so each budget in steps is cut."""
    text = "".join(
        (ROOT / f"docs/{page}.md").read_text() for page in ("python", "brains", "searches", "studies", "tables")
    )
    table = "size,species\n" + "".join(f"{size},{'ab'[size > 9]}\n" for size in range(20))
    for name in ("flowers.csv", "new.csv"):
        Path(name).write_text(table)
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert len(blocks) > 5
    Path("manual.py").write_text(re.sub(r"steps=[\d_]+", "steps=2000", "\n".join(blocks)))
    output_of(python("manual.py"))


def test_other_threads_run_during_a_step():
    agents, inputs = nr.Agents(nr.Network(256, [nr.Linear(256)]), 200, backend="cpu"), np.ones((200, 256), np.float32)
    gate, is_stepping, seen = threading.Lock(), [False], []
    gate.acquire()
    other = threading.Thread(target=lambda: gate.acquire() and seen.append(is_stepping[0]))
    other.start()
    usual = sys.getswitchinterval()
    # From here on, only a call that lets go of the GIL lets the other thread in.
    sys.setswitchinterval(1000)
    try:
        is_stepping[0] = True
        gate.release()
        for _ in range(50):
            agents.step(inputs)
        is_stepping[0] = False
    finally:
        sys.setswitchinterval(usual)
    other.join()
    assert seen == [True]


FORKING = """
import os, numpy as np, neurula as nr
network = nr.Network(64, [nr.Linear(64)])
agents, search = nr.Agents(network, 500, backend="cpu"), nr.Strategy("open-es", network)

def work(out):
    search.tell(search.ask()[:, 0])
    other = nr.Agents(network, 500, backend="cpu", random=True)
    result = nr.evolve(lambda values: values[0], start=np.zeros(500), strategy="pgpe", generations=2, out=out)
    assert nr.diff(network, network).identical
    return [own.step(np.ones((500, 64))).sum() for own in (agents, other)], result.score

before = work("parent")
if os.fork() == 0:
    os._exit(work("child") != before)
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_goes_on_with_old_objects_and_new_ones(python):
    output_of(python("-c", FORKING))


def test_a_forked_child_is_refused_its_parents_gpu(python, backend):
    script = f"""
import os, neurula as nr
agents = nr.Agents(nr.Network(1, [nr.Linear(1)]), 1, backend="{backend}")
if os.fork() == 0:
    try:
        print(agents.step([[1]]).shape, flush=True)
    except OSError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert {"cpu": "(1, 1)", "gpu": "forked"}[backend] in output_of(python("-c", script))


def test_a_child_that_was_forked_in_another_threads_turn_does_not_wait_for_it(python):
    script = """
import os, threading, numpy as np, neurula as nr
agents, inputs = nr.Agents(nr.Network(64, [nr.Linear(64)]), 2000, backend="cpu"), np.ones((2000, 64), np.float32)
threading.Thread(target=lambda: any(agents.step(inputs) is None for _ in iter(int, 1)), daemon=True).start()
while os.fork():
    if os.wait()[1]:
        os._exit(0)
try:
    len(agents)
except ValueError as error:
    print(error, flush=True)
    os._exit(1)
os._exit(0)
"""
    assert "another thread was using" in output_of(python("-c", script))


PROGRAM = (
    "import neurula; neurula.evolve('toys:Slow-v0', out='run', workers={}, generations=10**6, checkpoint_seconds=1)"
)
COMMAND = "-m neurula evolve toys:Slow-v0 --out run --generations 1000000 --threads {}"


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("arguments", "number", "status"),
    [
        (["-c", PROGRAM], signal.SIGINT, -2),
        (COMMAND.split(), signal.SIGINT, 130),
        (COMMAND.split(), signal.SIGTERM, 143),
    ],
)
def test_a_signal_ends_a_run_in_mid_episode_and_leaves_a_checkpoint(python, arguments, number, status, workers):
    process = python(*[argument.format(workers) for argument in arguments], preexec_fn=heed_interrupts)
    wait_for(lambda: os.path.exists("run/report.html"))
    time.sleep(0.5)
    Path("slow").touch()
    wait_for(lambda: os.path.exists("asleep"))
    process.send_signal(number)
    # A step takes twice as long.
    errors = process.communicate(timeout=30)[1]
    assert process.returncode == status and ("KeyboardInterrupt" in errors) == (status < 0), errors

    os.remove("slow")
    generations = len(Path("run/metrics.csv").read_text().splitlines()) + 1
    assert generations > 2
    nr.evolve("toys:Slow-v0", out="run", workers=1, generations=generations, resume=True)
    nr.evolve("toys:Slow-v0", out="unbroken", workers=1, generations=generations)
    assert files("run") == files("unbroken")


def heed_interrupts():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("strategy", ["open-es", "cma-diagonal"])
def test_signals_are_heard_between_the_batches_of_a_large_generation(strategy):
    """A signal that comes twice before it is handled counts once, so one long call would hear only one."""
    heard, counts = [], []

    def fitness(x):
        counts.append(len(heard))
        return float(x[0])

    def forget_the_first(last, _):
        if last.number == 1:
            heard.clear()
            counts.clear()

    options = {"start": np.zeros(270_000), "strategy": strategy, "population": 96, "generations": 2}
    before = signal.signal(signal.SIGALRM, lambda *_: heard.append(1))
    signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
    try:
        nr.evolve(fitness, callback=forget_the_first, **options)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    # Members are read 16 at a time, and made so too unless there are many cores.
    assert counts[0] >= 6 + 96 // max(16, 2 * os.cpu_count()) - 1


def test_the_command_evolves_on_an_id_and_on_a_file(python):
    assert "step " in output_of(python("-m", "neurula", "evolve", "Hopper-v5", "--steps", "500"))
    assert nr.load("runs/Hopper-v5-1").inputs == 11
    for name in ("hopper", "half-cheetah"):
        output_of(python("-m", "neurula", "evolve", ROOT / f"examples/experiments/{name}.toml", "--generations", "1"))
    output_of(python("-m", "neurula", "evolve", "cartpole", "--generations", "1"))

    unknown, broken = (python("-m", "neurula", "evolve", name) for name in ("Hoper-v5", "toys:Fragile-v0"))
    assert "Did you mean" in unknown.communicate()[1] and unknown.returncode == 2
    assert "raise KeyError" in broken.communicate()[1] and broken.returncode == 2


@pytest.mark.skipif(not os.environ.get("NEURULA_MPI"), reason="NEURULA_MPI says that the wheel has the `mpi` feature")
def test_ranks_give_the_files_of_one_process():
    script = """
import neurula as nr, numpy as np, sys
nr.evolve("CartPole-v1", generations=5, workers=1, out=f"{sys.argv[1]}/pole")
nr.evolve(lambda values: np.cos(9 * values).sum(), start=[1, 2], sigma=1, generations=9, out=f"{sys.argv[1]}/waves")
def bowl(values): return -np.square(values - 0.5).sum()
nr.evolve(bowl, start=np.zeros(3), generations=5, resume=True, out=f"{sys.argv[1]}/journal")
"""
    for folder in ("ranks", "alone"):
        shutil.copytree(ROOT / "tests/compatibility/stored/4/interrupted", f"{folder}/journal")
    options = [
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "btl",
        "self,tcp",
        "--mca",
        "btl_tcp_if_include",
        "lo",
    ]
    program = [sys.executable, "-c", script]
    subprocess.run([shutil.which("mpirun"), *options, "-n", "3", *program, "ranks"], check=True, timeout=120)
    subprocess.run([*program, "alone"], check=True, timeout=120)
    assert all(files(f"ranks/{name}") == files(f"alone/{name}") for name in ("pole", "waves", "journal"))
