"""Trivial link predictors that a model has to beat."""

import numpy as np

from distgraph.arrays import Array
from distgraph.sampling.pair_features import ADAMIC_ADAR, COMMON, DST_DEGREE, SRC_DEGREE, PairCounts


def heuristic_scores(counts: PairCounts) -> dict[str, Array]:
    overall = counts.overall.astype(np.float64)
    # Plus one, so that a node without edges still tells its partners apart.
    degree = (overall[:, SRC_DEGREE] + 1) * (overall[:, DST_DEGREE] + 1)
    elsewhere, adamic_adar = counts.links.sum(axis=1, dtype=np.float64), overall[:, ADAMIC_ADAR]
    return {
        "degree": degree,
        "popularity": overall[:, DST_DEGREE],
        "common_neighbours": overall[:, COMMON],
        "adamic_adar": adamic_adar,
        "other_relation": elsewhere,
        # In that order of precedence, to within the scales.
        "combined": 1e3 * elsewhere + np.log1p(adamic_adar) + 1e-9 * np.log(degree),
    }
