"""A model whose steps a test can slow down or break, through files in $PACE_FOLDER."""

import os
import time
from pathlib import Path

import torch

from distgraph.models.r_graphsage import RGraphSage

NAME = "paced_model:Paced"


class Paced(RGraphSage):
    def regularisers(self):
        folder = Path(os.environ["PACE_FOLDER"])
        if (folder / "slow").exists():
            time.sleep(0.4)
        if (folder / "broken").exists():
            raise ZeroDivisionError("a bug in the model")
        return {"poison": torch.tensor(float("nan"))} if (folder / "nan").exists() else {}
