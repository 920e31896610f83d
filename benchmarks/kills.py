"""Kill `distgraph train` at random moments, start it again, and compare the embeddings' bits.

    python benchmarks/kills.py [--trials 30] [--seed 0]

Each trial has its own output. It waits for the build, training, a checkpoint's write or the export
to begin, in turn, and sends SIGKILL after a random part of that stage.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import yaml

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from graphs import command, config_for, embeddings_in, metrics_in, shop_tables


def writing_a_checkpoint(output):
    return any(not (f / "manifest.json").exists() for f in output.glob("checkpoints/*"))


STAGES = {
    # What shows that the stage is under way, and about how many seconds it lasts.
    "build": (lambda out: any(out.glob("graph/build-*/scratch")), 0.15),
    "checkpoint": (writing_a_checkpoint, 0.004),
    "training": (lambda out: any(out.glob("checkpoints/*/manifest.json")), 0.5),
    "export": (lambda out: any(out.glob("attempts/staged-*")), 0.05),
}


def found_in(output):
    """The stage that the files left by a killed run show."""
    if (output / "manifest.json").exists():
        return "finished"
    found = (name for name in ("build", "export", "checkpoint") if STAGES[name][0](output))
    return next(found, "training")


def kill_once(arguments, output, stage, chance):
    begun, seconds = STAGES[stage]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as run:
        if stage == "checkpoint":  # not always the first one
            while run.poll() is None and not STAGES["training"][0](output):
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.3))
        while run.poll() is None and not begun(output):
            time.sleep(0.001)
        time.sleep(chance.uniform(0, seconds))
        run.kill()


def trials(folder, count, seed):
    """Yields, for each trial, the stage that was cut short and the step that it resumed from."""
    config = config_for(folder, shop_tables(items=6000))
    config["train"] = {"fanout": 4, "batch_size": 128, "epochs": 3, "checkpoint_seconds": 0.1}
    (folder / "run.yaml").write_text(yaml.safe_dump(config))
    arguments, chance = command("train", folder / "run.yaml"), random.Random(seed)
    subprocess.run(arguments, check=True, capture_output=True)
    ids, vectors = embeddings_in(folder / "out")
    for trial in range(count):
        output, stage = folder / f"out-{trial}", list(STAGES)[trial % len(STAGES)]
        kill_once([*arguments, f"output={output}"], output, stage, chance)
        found = found_in(output)
        subprocess.run([*arguments, f"output={output}"], check=True, capture_output=True)
        again = embeddings_in(output)
        assert (again[0], again[1].tobytes()) == (ids, vectors.tobytes()), f"trial {trial} differs"
        yield found, metrics_in(output)["resumed_from_step"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options, stages = parser.parse_args(), Counter()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        for stage, step in trials(Path(folder), options.trials, options.seed):
            stages[stage] += 1
            print(f"killed in {stage}, resumed from step {step}: identical", flush=True)
    print(dict(stages))


if __name__ == "__main__":
    main()
