"""The example of docs/own-model.md, taken from the page, and models that go wrong."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/own-model.md"
FAULTY = """
import os, signal
from contextlib import suppress
from pathlib import Path
from MODULE import OneHop

def in_training(model, act):
    model.parts[-1].register_forward_hook(lambda *_: act() and None)

class Raises(OneHop):
    def __init__(self, settings, needs):
        super().__init__(settings, needs)
        in_training(self, lambda: 1 / 0)

class Dies(OneHop):
    '''Once, in a given pass of its process.'''
    passes = 0
    def __init__(self, settings, needs):
        super().__init__(settings, needs)
        in_training(self, self.count)
    def count(self):
        Dies.passes += 1
        if Dies.passes == PASSES:
            with suppress(FileNotFoundError):
                Path(__file__).with_name("deadly").unlink()
                os.kill(os.getpid(), signal.SIGKILL)

class Signs(OneHop):
    def __init__(self, settings, needs):
        super().__init__(settings, needs)
        in_training(self, Path(__file__).with_name(f"pid-{os.getpid()}").touch)
"""


def example():
    return re.search(r"```python\n(.*?)```", PAGE.read_text(), re.S)[1]


def write_models(folder, module, passes=1):
    """`module` and `module_faulty`. Python imports a name once, so each test needs its own."""
    (folder / f"{module}.py").write_text(example())
    faulty = FAULTY.replace("MODULE", module).replace("PASSES", str(passes))
    (folder / f"{module}_faulty.py").write_text(faulty)
    (folder / "deadly").touch()
