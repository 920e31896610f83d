"""Times in tables, and queries that must not look past a moment, against brute force."""

import re
from collections import Counter
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from graphs import open_tables
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import build, stored_edges
from timed_graphs import rows_of, timed_tables

from distgraph import InputError
from distgraph.sampling.client import ShardClient
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.horizons import Horizon
from distgraph.sampling.instances import sample_instances
from distgraph.sampling.pair_features import PairCounter
from distgraph.sampling.pair_queries import Linked
from distgraph.sampling.queries import Degrees, Neighbours
from distgraph.sampling.walks import random_walks
from distgraph.schema.graph import Relation, Step

BUYS, KNOWS = Relation("user", "buys", "item"), Relation("user", "knows", "user")
NOON = datetime(2024, 3, 31, 12, tzinfo=UTC).timestamp()
MIDNIGHT = NOON - 12 * 3600
TABLES = timed_tables()


def times_in(folder, column):
    if isinstance(column, list):
        tables = {"edges/a__r__b.csv": "src,dst,time\n" + "".join(f"1,2,{t}\n" for t in column)}
    else:
        ends = [1] * len(column)
        tables = {"edges/a__r__b.parquet": {"src": ends, "dst": ends, "time": column}}
    return [edge[-1] for edge in stored_edges(build(folder, tables))]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["2024-03-31", "2024-03-31 12:00"], [MIDNIGHT, NOON]),
        (["2024-03-31T14:00:00+02:00", "2024-03-31T12:00:00Z"], [NOON, NOON]),
        (
            [
                "2024/03/31",
                " 2024-03-31 12:00:00.500000001 UTC",
                "2024-03-31 07:00 -0500",
                "2024-04",
            ],
            [MIDNIGHT, NOON + 0.5, NOON, MIDNIGHT + 86400],
        ),
        (["-3", " 1.5", "1711886400123"], [-3, 1.5, 1711886400123]),
        (pa.array([date(2024, 3, 31)]), [MIDNIGHT]),
        (pa.array([int(NOON) * 10**9], pa.timestamp("ns", "Asia/Tokyo")), [NOON]),
        (pa.array([2019, 2020], pa.int16()), [2019, 2020]),
    ],
)
def test_times_are_read_in_their_usual_spellings(tmp_path, column, expected):
    assert times_in(tmp_path, column) == expected


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["2024-03-31", "03/04/2024"], "row 2.*'03/04/2024' is not a time.*year first"),
        (["2024-03-31", "2024-02-30"], "row 2.*'2024-02-30'"),
        (["7", "8", "2024-03-31"], "row 3.*same kind"),
        (["2024-03-31", ""], "row 2.*not a time. Fill it in"),
        (pa.array([1.0, np.inf]), "row 2.*inf"),
        (pa.array([True]), "holds bool"),
        (pa.array([10**15], pa.timestamp("ms")), "year"),
    ],
)
def test_unclear_times_are_refused(tmp_path, column, message):
    with pytest.raises(InputError, match=message):
        times_in(tmp_path, column)


def test_a_changed_time_changes_the_fingerprint(tmp_path):
    stores = [build(tmp_path, {"edges/a__r__b.csv": f"src,dst,time\n1,2,{t}\n"}) for t in (1, 1.5)]
    assert stores[0].manifest.fingerprint != stores[1].manifest.fingerprint


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    stores = (build(tmp_path_factory.mktemp("timed"), TABLES, shards) for shards in (1, 3))
    return [ShardClient(store).viewing(undirected=frozenset([KNOWS])) for store in stores]


def earlier(step, moment):
    rows = rows_of(TABLES[f"edges/{step.relation}.parquet"], "src", "dst", "time")
    pairs = [(b, a) if step.reverse else (a, b) for a, b, time in rows if time < moment]
    return sorted({*pairs, *((b, a) for a, b in pairs)} if step.relation == KNOWS else pairs)


def listed(nodes, lists):
    return rows_of({0: np.repeat(nodes, np.diff(lists.offsets)), 1: lists.columns[0]}, 0, 1)


@settings(max_examples=20)
@given(
    st.integers(0, 101),
    st.sampled_from([Step(BUYS), Step(BUYS, True), Step(KNOWS)]),
    st.integers(1, 4),
    st.integers(0, 2**32),
)
def test_queries_see_exactly_the_earlier_edges(clients, moment, step, fanout, key):
    edges, samples = earlier(step, moment), []
    nodes = np.arange(clients[0].count(step.start), dtype=np.int32)
    degrees = np.bincount([a for a, _ in edges], minlength=len(nodes))
    others = (
        np.random.default_rng(key).integers(15, size=len(nodes), dtype=np.int32) * 3 + nodes % 3
    )
    for client in clients:
        at = client.viewing(before=50.0).hiding(Hidden(horizon=Horizon(moment)))
        assert sorted(listed(nodes, at.ask(Neighbours(step), nodes))) == edges
        assert at.ask(Degrees(step), nodes).tolist() == degrees.tolist()
        linked = [pair in edges for pair in zip(nodes, others, strict=True)]
        assert at.ask(Linked(step), nodes, others).tolist() == linked
        drawn = at.ask(Neighbours(step, fanout, key), nodes)
        # Full, so the draw was among the earlier edges, and not thinned after it.
        assert np.diff(drawn.offsets).tolist() == degrees.clip(max=fanout).tolist()
        assert not Counter(listed(nodes, drawn)) - Counter(edges)
        path = step, step.back()
        walks = random_walks(at, nodes, path, 2, key)
        assert ((walks >= 0).all(1) == (degrees > 0)).all()
        instances = sample_instances(at, nodes, path, 5, key)
        trails = [np.repeat(nodes, np.diff(instances.offsets)), *instances.columns]
        for a, b, c in [*walks[degrees > 0], *zip(*trails, strict=True)]:
            assert {(a, b), (c, b)} <= set(edges)
        samples.append((listed(nodes, drawn), walks.tolist()))
    assert samples[0] == samples[1]


@pytest.mark.parametrize("moment", [0, 30, 70])
def test_pair_counts_are_those_of_a_graph_that_ends_there(tmp_path, clients, moment):
    def until(table):
        kept = table["time"] < moment if "time" in table else slice(None)
        return {name: np.asarray(column)[kept] for name, column in table.items()}

    store = build(tmp_path, {name: until(table) for name, table in TABLES.items()})
    ended = ShardClient(store).viewing(undirected=frozenset([KNOWS]), before=np.inf)
    src, dst = np.random.default_rng(0).integers(45, size=(2, 300), dtype=np.int32)
    pairs = [(BUYS, src, dst), (KNOWS, src, dst)]
    whole = clients[1].viewing(before=90.0)
    expected = PairCounter(ended).count(ended, pairs)
    for at in whole.hiding(Hidden(horizon=Horizon(moment))), whole.viewing(before=moment):
        for ours, theirs in zip(PairCounter(whole).count(at, pairs), expected, strict=True):
            for found, wanted in zip(ours, theirs, strict=True):
                np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.parametrize("shards", [1, 2])
def test_each_seed_is_sampled_before_its_own_time(tmp_path, shards):
    graph = open_tables(tmp_path, TABLES, shards)
    seeds, times = [3, 3, 4, 9], [20, 75, 75, 0]
    first, second = graph.sample(seeds, "buys-~buys", "all", before=times).blocks
    for n, (seed, time) in enumerate(zip(seeds, times, strict=True)):
        slots = first.slots[first.offsets[n] : first.offsets[n + 1]]
        items = sorted(b for a, b in earlier(Step(BUYS), time) if a == seed)
        assert sorted(first.neighbours[slots]) == items
        for slot in slots:
            found = second.neighbours[second.slots[second.offsets[slot] : second.offsets[slot + 1]]]
            buyers = [b for a, b in earlier(Step(BUYS, True), time) if a == second.nodes[slot]]
            assert (sorted(found), second.times[slot]) == (buyers, time)
    shops = graph.sample(range(60), "buys-in", [2, 1], before=40)
    assert set(zip(*shops.edges(0), strict=True)) <= set(earlier(Step(BUYS), 40))
    assert shops.blocks[1].num_edges == len(shops.blocks[0].neighbours)


def test_a_given_time_must_be_of_the_graphs_kind(tmp_path):
    rows = "src,dst,time\n0,0,2024-03-30\n0,1,2024-03-31T12:00Z\n"
    graph = open_tables(tmp_path, {"edges/a__r__b.csv": rows})
    noon = "2024-03-31T14:00+02:00", np.datetime64("2024-03-31T12", "ns"), date(2024, 3, 31)
    for time in noon:
        assert graph.sample([0], "r", "all", before=time).num_edges == 1
    assert graph.sample([0], "r", "all", before="2024-04-01").num_edges == 2
    for time in (2024, "31/03/2024", np.datetime64("NaT"), True):
        with pytest.raises(InputError, match="times are dates"):
            graph.sample([0], "r", 1, before=time)
    with pytest.raises(InputError, match="2 times for 1 nodes"):
        graph.sample([0], "r", 1, before=["2024-01-01"] * 2)
    mixed = open_tables(tmp_path, {"edges/a__s__b.csv": "src,dst,time\n0,0,5\n"})
    with pytest.raises(InputError, match=re.escape("dates in edges/a__r__b and numbers in")):
        mixed.sample([0], "r", 1, before=5)
