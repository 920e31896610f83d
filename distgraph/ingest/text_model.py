"""Text as vectors, from a sentence-transformers model."""

import contextlib
import hashlib
import json
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from distgraph.arrays import Floats
from distgraph.errors import InputError
from distgraph.ingest.cells import filled

_FILES = ["*.json", "*.txt", "*.model", "*.safetensors"]
_UNUSED = ["onnx/*", "openvino/*"]


class TextModel:
    def __init__(self, name: str) -> None:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise InputError(
                f"The text model {name} needs an extra. In a checkout: pip install '.[text]'"
            ) from None
        try:
            folder = Path(name) if Path(name).is_dir() else model_folder(name)
            self.weights = _checked_weights(folder)
            options = {"use_safetensors": True}
            self._model = SentenceTransformer(
                str(folder), device="cpu", trust_remote_code=False, model_kwargs=options
            )
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"Cannot load the text model {name}: {error}. Name a sentence-transformers model "
                "with safetensors weights, on the Hugging Face Hub or in a folder."
            ) from None
        self.width = len(self._model.encode("width", show_progress_bar=False))

    def encode(self, text: pa.Array) -> Floats:
        """An empty cell gives zeros."""
        import torch

        encoded, threads = text.dictionary_encode(), torch.get_num_threads()
        vectors = np.zeros((len(encoded.dictionary) + 1, self.width), np.float32)
        # Texts go one by one, on one thread: batches and threads would change the last bits.
        torch.set_num_threads(1)
        try:
            if texts := encoded.dictionary.to_pylist():
                vectors[:-1] = self._model.encode(texts, batch_size=1, show_progress_bar=False)
        finally:
            torch.set_num_threads(threads)
        return vectors[filled(encoded.indices, -1)]


@lru_cache(maxsize=2)
def text_model(name: str) -> TextModel:
    return TextModel(name)


def model_folder(name: str) -> Path:
    """In the Hub's cache, to which the model is downloaded if it is not there."""
    from huggingface_hub import snapshot_download

    def snapshot(*, cached: bool) -> Path:
        return Path(
            snapshot_download(
                name, allow_patterns=_FILES, ignore_patterns=_UNUSED, local_files_only=cached
            )
        )

    with contextlib.suppress(FileNotFoundError):
        if any((folder := snapshot(cached=True)).rglob("*.safetensors")):
            return folder
    return snapshot(cached=False)


def _checked_weights(folder: Path) -> str:
    """Their digest. Models that would be unpickled or run their own code are refused."""
    for module in json.loads((folder / "modules.json").read_bytes()):
        if not module["type"].startswith("sentence_transformers."):
            raise ValueError(f"it needs the code {module['type']}")
    for file in folder.rglob("*.bin"):
        if file.name.startswith(("pytorch_model", "adapter_model")) and not any(
            file.parent.glob("*.safetensors")
        ):
            raise ValueError(f"its weights {file.name} are pickled")
    digest = hashlib.sha256()
    for file in sorted(folder.rglob("*.safetensors")):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()
