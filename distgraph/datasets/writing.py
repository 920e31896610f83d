"""Writes a data set into a folder of tables, without touching other tables there."""

import contextlib
import tarfile
import zipfile
import zlib

import pyarrow as pa
import pyarrow.parquet as pq

from distgraph.datasets.catalogue import DATASETS, Dataset
from distgraph.datasets.source import Source, downloaded
from distgraph.errors import InputError, suggestion
from distgraph.files import Place
from distgraph.threads import limit_libraries

_FOLDERS = ("nodes", "edges")
_DAMAGE = (OSError, ValueError, LookupError, EOFError, StopIteration, pa.ArrowException)
_DAMAGED_ARCHIVE = (tarfile.TarError, zipfile.BadZipFile, zlib.error)
# Data sets that a copy may hold as finished tables, and the table that tells them apart.
_SIGNATURES = {
    "dblp": "paper__has_term__term",
    "imdb": "movie__stars__actor",
    "lastfm": "user__listens_to__artist",
}


def write_dataset(name: str, tables: str, source: str | None) -> str:
    """From the folder or archive `source`, or else from the publisher. Returns the terms of use."""
    if name not in DATASETS:
        raise InputError(f"There is no data set {name!r}. {suggestion(name, DATASETS)}")
    dataset, target = DATASETS[name], Place.at(tables)
    if source is None and not dataset.urls:
        raise InputError(f"{name} cannot be downloaded. Pass a copy as --source.")
    limit_libraries()
    terms = dataset.terms
    opened = (
        contextlib.nullcontext(Source(Place.at(source))) if source else downloaded(dataset.urls)
    )
    with opened as files:
        try:
            contents = _finished_tables(name, files) or _convert(dataset, files)
        except InputError:
            raise
        except (*_DAMAGE, *_DAMAGED_ARCHIVE) as error:
            raise InputError(
                f"{source or 'The download'} is not {name} as published ({error!r}). "
                "Give --source a complete copy."
            ) from None
        if name == "youtube" and not files.find("train.txt"):
            terms += "\nThis copy has no train.txt, so the tables have no training edges."
    _publish(name, contents, target)
    return terms


def _finished_tables(name: str, source: Source) -> dict[str, bytes]:
    signature = name in _SIGNATURES and source.find(f"edges/{_SIGNATURES[name]}.parquet")
    if not signature:
        return {}
    return {path: file.read() for path, file in _table_files(signature.parent.parent).items()}


def _convert(dataset: Dataset, source: Source) -> dict[str, bytes]:
    contents = {}
    for path, table in dataset.convert(source):
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd")
        contents[f"{path}.parquet"] = sink.getvalue().to_pybytes()
    return contents


def _table_files(tables: Place) -> dict[str, Place]:
    return {
        f"{folder}/{file.name}": file
        for folder in _FOLDERS
        for file in (tables / folder).children()
        if not file.name.startswith(".")
    }


def _publish(name: str, contents: dict[str, bytes], target: Place) -> None:
    existing = _table_files(target)
    for path, file in existing.items():
        if not file.fs.isfile(file.path) or file.read() != contents.get(path):
            raise InputError(
                f"{file} is already there, and is not a table of {name}. Write to an empty folder."
            )
    # Part of a data set would build as if it were all of it, so a failure removes what it wrote.
    with contextlib.ExitStack() as undo:
        try:
            for path in sorted(contents.keys() - existing.keys()):
                (target / path).write(contents[path])
                undo.callback((target / path).remove)
        except OSError as error:
            raise InputError(f"Cannot write to {target}: {error}. Choose another folder.") from None
        undo.pop_all()
