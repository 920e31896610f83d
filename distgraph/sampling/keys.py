"""The counter-based generator: a random number is a hash of what it is for.

Nothing here has state, so a draw is the same whichever process, thread or shard makes it.
"""

import hashlib

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array
from distgraph.jit import kernel
from distgraph.store.buffers import text_bytes

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive_key(*parts: object) -> int:
    """A key from a seed or another key, and words for its purpose."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@kernel
def draw(key: int, counter: int) -> np.uint64:
    """64 random bits (SplitMix64's output function). They can key further draws."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def uniform(key: int, counter: int) -> float:
    """A number in [0, 1)."""
    return np.int64(draw(key, counter) >> np.uint64(11)) * 2.0**-53


@kernel
def below(key: int, counter: int, bound: int) -> np.int64:
    """An integer in [0, bound)."""
    return np.int64(uniform(key, counter) * bound)


def uniforms(key: int, counters: Array) -> Array:
    """One number in [0, 1) for each counter."""
    return _uniforms(key, counters.astype(np.int64))


def hash_ids(ids: pa.Array) -> Array:
    """An int64 for each of the user's ids. An integer and its text hash alike."""
    return _hash_texts(*text_bytes(ids.cast(pa.large_string())))


@kernel
def _uniforms(key: int, counters: Array) -> Array:
    numbers = np.empty(len(counters))
    for i in range(len(counters)):
        numbers[i] = uniform(key, counters[i])
    return numbers


@kernel
def _hash_texts(bounds: Array, text: Array) -> Array:
    hashes = np.empty(len(bounds) - 1, np.int64)
    for i in range(len(hashes)):
        state = np.uint64(0)
        for position in range(bounds[i], bounds[i + 1]):
            state = draw(state, text[position])
        hashes[i] = np.int64(state)
    return hashes
