"""Time gensim's skip-gram on DeepWalk's walks: python time_gensim.py TABLES ROUTE [options].

TABLES hold one node type, and edge tables with `split` and `exists`, as Amazon's do. Only
`Word2Vec.train` is timed: the walks and the vocabulary are made beforehand. Needs gensim,
pyarrow and scikit-learn.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import gensim
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score


def pairs_of(table, split):
    rows = table.filter(pc.field("split") == split)
    return np.stack([rows["src"], rows["dst"]], axis=1), np.array(rows["exists"])


def draw_walks(tables, per_node, steps):
    both_ways = (np.r_[e, e[:, ::-1]] for e, _ in (pairs_of(t, "train") for t in tables))
    edges = np.concatenate([np.unique(each, axis=0) for each in both_ways])
    ids, numbered = np.unique(edges, return_inverse=True)
    src, dst = numbered.reshape(-1, 2)[np.argsort(edges[:, 0])].T
    degrees, random = np.bincount(src), np.random.default_rng(0)
    offsets = np.cumsum(degrees) - degrees
    walks = [np.concatenate([random.permutation(len(ids)) for _ in range(per_node)])]
    for _ in range(steps):
        walks.append(dst[offsets[walks[-1]] + random.integers(degrees[walks[-1]])])
    return ids[np.stack(walks, axis=1)].astype(str).tolist()


def cosine_auc(vectors, table):
    pairs, exists = pairs_of(table, "test")
    known = [(u, v) if u in vectors and v in vectors else None for u, v in pairs.astype(str)]
    return roc_auc_score(exists, [vectors.similarity(*pair) if pair else 0 for pair in known])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", type=Path)
    parser.add_argument("route", choices=["corpus_file", "corpus_iterable"])
    for name in ("width", "walks", "steps", "window", "negatives"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--exponent", type=float, default=0.75)
    options = parser.parse_args()
    tables = [pq.read_table(path) for path in sorted(options.tables.glob("edges/*.parquet"))]
    walks = draw_walks(tables, options.walks, options.steps)
    # Without shrunken windows or dropped words, every pair that is counted is trained.
    model = gensim.models.Word2Vec(
        vector_size=options.width,
        window=options.window,
        shrink_windows=False,
        sample=0,
        min_count=1,
        sg=1,
        negative=options.negatives,
        ns_exponent=options.exponent,
        workers=1,
    )
    model.build_vocab(walks)
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(" ".join(walk) + "\n" for walk in walks)
        file.flush()
        corpus = {options.route: file.name if options.route == "corpus_file" else walks}
        started = time.process_time()
        model.train(**corpus, total_words=model.corpus_total_words, epochs=1)
        seconds = time.process_time() - started
    pairs = len(walks) * options.window * (2 * options.steps - options.window + 1)
    auc = np.mean([cosine_auc(model.wv, table) for table in tables])
    print(json.dumps({"units": pairs, "units_per_cpu_s": pairs / seconds, "auc": auc}))


if __name__ == "__main__":
    main()
