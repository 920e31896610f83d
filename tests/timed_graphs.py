"""Generated graphs with times, in which users keep to one of three tastes."""

import numpy as np

USERS, ITEMS, DAYS = 60, 45, 100


def timed_tables(seed=0, future_seed=None, future=80):
    """With `future_seed`, everything from day `future` on is drawn again."""

    def rows(random, count, start, end):
        src = random.integers(USERS, size=count)
        dst = random.integers(ITEMS // 3, size=count) * 3 + src % 3
        days = random.integers(start, end, size=count)
        return np.stack([src, dst, days, random.integers(1, 6, size=count)])

    past = np.random.default_rng(seed)
    later = np.random.default_rng([seed, future_seed or 0])
    tables = {
        "nodes/user.parquet": {"id": range(USERS)},
        "nodes/item.parquet": {"id": range(ITEMS)},
    }
    for name in ("user__buys__item", "user__views__item", "user__knows__user"):
        parts = rows(past, 300, 0, future), rows(later, later.integers(70, 90), future, DAYS)
        columns = zip(("src", "dst", "time", "weight"), np.hstack(parts), strict=True)
        tables[f"edges/{name}.parquet"] = dict(columns)
    tables["edges/item__in__shop.parquet"] = {"src": range(ITEMS), "dst": np.arange(ITEMS) % 9}
    return tables


def rows_of(table, *names):
    return list(zip(*(np.asarray(table[name]).tolist() for name in names), strict=True))
