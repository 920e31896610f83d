"""A data set's files: in a folder, in an archive, or downloaded."""

import contextlib
import gzip
import http.client
import io
import shutil
import tempfile
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.csv

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.store.buffers import to_numpy

_ARCHIVES = {".zip": "zip", ".tar.gz": "tar"}


class Source:
    """Finds files by the end of their path, gzipped or not."""

    def __init__(self, place: Place) -> None:
        if not place.exists():
            raise InputError(f"There is no {place}. Give --source a copy of the data set.")
        self.place = place
        self.files = [Place(place.fs, path) for path in place.fs.find(place.path)]

    def find(self, *names: str) -> Place | None:
        """The match nearest to the top. Archives are opened only if nothing else matches."""
        endings = tuple(f"/{name}{suffix}" for name in names for suffix in ("", ".gz"))
        found = [file for file in self.files if f"/{file.path}".endswith(endings)]
        if not found and self._open_archives():
            return self.find(*names)
        return min(found, key=lambda file: (file.path.count("/"), file.path), default=None)

    def file(self, *names: str) -> Place:
        file = self.find(*names)
        if file is None:
            raise InputError(f"{self.place} has no {names[0]}. Give --source a complete copy.")
        return file

    def read(self, *names: str) -> bytes:
        file = self.file(*names)
        return gzip.decompress(file.read()) if file.name.endswith(".gz") else file.read()

    def arrays(self, name: str) -> Any:
        """A .npy or .npz file."""
        return np.load(io.BytesIO(self.read(name)))

    def text(self, *names: str, separator: str, types: Mapping[str, Any] | None = None) -> pa.Table:
        """A file without a header, whose columns are called f0, f1, ..."""
        return pyarrow.csv.read_csv(
            pa.BufferReader(self.read(*names)),
            pyarrow.csv.ReadOptions(autogenerate_column_names=True),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
        )

    def integers(self, *names: str, separator: str) -> Array:
        """[rows, columns]."""
        columns = self.text(*names, separator=separator).columns
        return np.stack([to_numpy(c.combine_chunks().cast(pa.int64())) for c in columns], axis=1)

    def _open_archives(self) -> bool:
        archives = [(f, k) for f in self.files for e, k in _ARCHIVES.items() if f.name.endswith(e)]
        for file, kind in archives:
            self.files.remove(file)
            content = io.BytesIO(gzip.decompress(file.read()) if kind == "tar" else file.read())
            archive = fsspec.filesystem(kind, fo=content, skip_instance_cache=True)
            self.files += [Place(archive, path) for path in archive.find("")]
        return bool(archives)


@contextlib.contextmanager
def downloaded(urls: Mapping[str, str]) -> Iterator[Source]:
    """`urls` maps file names to addresses."""
    with tempfile.TemporaryDirectory(prefix="distgraph-") as folder:
        for name, url in urls.items():
            try:
                with (
                    urllib.request.urlopen(url, timeout=60) as response,
                    (Path(folder) / name).open("wb") as file,
                ):
                    shutil.copyfileobj(response, file)
                    if file.tell() < int(response.headers.get("Content-Length", 0)):
                        raise OSError("the connection closed early")
            except (OSError, http.client.HTTPException) as error:
                raise InputError(
                    f"Cannot download {url}: {error}. Try again, or save the data set's files "
                    "in a folder and pass that as --source."
                ) from None
        yield Source(Place.at(folder))
