"""How MAGNN and MV-HetGNN judge embeddings: a linear SVM and K-means, on the test nodes alone."""

import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.model_selection import train_test_split
from sklearn.svm import LinearSVC

from distgraph.arrays import Array, Floats
from distgraph.tasks.base import Scores, average
from distgraph.tasks.classes.metrics import f1_scores
from distgraph.threads import thread_count

FRACTIONS = (0.2, 0.4, 0.6, 0.8)
FIRST_STATE = 182318
REPEATS = 10
FULL_REPEATS_UP_TO = 20_000
"""Nodes times classes. Past it, repeats fall in proportion, down to one."""


def svm_scores(embeddings: Floats, truth: Array) -> dict[str, Scores]:
    """By the fraction of the nodes that the SVM is fitted to, its mean scores on the others."""
    fractions = [fraction for fraction in FRACTIONS if len(truth) * fraction >= 2]

    def judge(case: tuple[float, int]) -> Scores | None:
        fit, rest = train_test_split(
            np.arange(len(truth)), test_size=round(1 - case[0], 1), random_state=case[1]
        )
        if len(np.unique(truth[fit])) < 2:
            return None
        svm = LinearSVC(dual=False).fit(embeddings[fit], truth[fit])
        return f1_scores(truth[rest], svm.predict(embeddings[rest]))

    cases, runs = list(product(fractions, _states(truth))), defaultdict(list)
    # liblinear uses one thread and releases the GIL.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(thread_count()) as pool:
        for (fraction, _), scores in zip(cases, pool.map(judge, cases), strict=True):
            if scores:
                runs[str(fraction)].append(scores)
    return {fraction: average(each) for fraction, each in runs.items()}


def kmeans_scores(embeddings: Floats, truth: Array) -> Scores:
    runs, states = [], _states(truth)
    for state in states:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            kmeans = KMeans(len(np.unique(truth)), n_init=len(states), random_state=state)
            runs.append(agreement(truth, kmeans.fit_predict(embeddings)))
    return average(runs)


def agreement(truth: Array, clusters: Array) -> Scores:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return {
            "nmi": float(normalized_mutual_info_score(truth, clusters)),
            "ari": float(adjusted_rand_score(truth, clusters)),
        }


def _states(truth: Array) -> range:
    repeats = REPEATS * FULL_REPEATS_UP_TO // (len(truth) * len(np.unique(truth)))
    return range(FIRST_STATE, FIRST_STATE + min(REPEATS, max(1, repeats)))
