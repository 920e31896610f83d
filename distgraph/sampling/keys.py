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
MIXING = tuple(
    (np.uint64(shift), np.uint64(factor))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
)


def derive_key(*parts: object) -> int:
    """A key from a seed or another key, and words for its purpose."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@kernel
def draw(key: int, counter: int) -> np.uint64:
    """64 random bits (SplitMix64's output function). They can key further draws."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * GOLDEN
    for shift, factor in MIXING:
        bits = (bits ^ (bits >> shift)) * factor
    return bits


@kernel
def uniform(key: int, counter: int) -> float:
    """A number in [0, 1)."""
    return np.int64(draw(key, counter) >> np.uint64(11)) * 2.0**-53


@kernel
def below(key: int, counter: int, bound: int) -> int:
    """An integer in [0, bound)."""
    return int(uniform(key, counter) * bound)


def draws(key: int, counters: Array) -> Array:
    """An int64 for each counter, in an array of the same shape."""
    return _draws(key, counters.astype(np.int64, copy=False).ravel()).reshape(counters.shape)


def uniforms(key: int, counters: Array) -> Array:
    """A number in [0, 1) for each counter, in an array of the same shape."""
    return _uniforms(key, counters.astype(np.int64, copy=False).ravel()).reshape(counters.shape)


def pair_uniforms(key: int, first: Array, second: Array) -> Array:
    """A number in [0, 1) for each pair of hashes, whichever comes first."""
    return uniforms(key, draws(key, np.minimum(first, second)) ^ np.maximum(first, second))


def keyed_subset(items: Array, most: int, purpose: str) -> Array:
    """At most `most` of the integers, in their order; the same ones in every run."""
    if len(items) <= most:
        return items
    return items[np.sort(np.argpartition(uniforms(derive_key(purpose), items), most)[:most])]


@kernel
def shuffled(key: int, start: int, stop: int, size: int) -> Array:
    """Positions start..stop of a permutation of range(size), which is never listed whole.

    A Feistel network permutes a power of four; a value past `size` goes through it again.
    """
    half = 1
    while 1 << 2 * half < size:
        half += 1
    mask, items = (1 << half) - 1, np.empty(stop - start, np.int64)
    for position in range(start, stop):
        item = position
        while True:
            left, right = item >> half, item & mask
            for turn in range(6):
                left, right = right, left ^ below(key, right * 8 + turn, mask + 1)
            item = left << half | right
            if item < size:
                break
        items[position - start] = item
    return items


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


@kernel
def _draws(key: int, counters: Array) -> Array:
    bits = np.empty(len(counters), np.int64)
    for i in range(len(counters)):
        bits[i] = np.int64(draw(key, counters[i]))
    return bits
