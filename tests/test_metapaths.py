import pytest

from distgraph.errors import InputError
from distgraph.schema.graph import Relation, Schema, Step
from distgraph.schema.metapaths import format_metapath, parse_metapath
from distgraph.schema.trie import trie_levels
from distgraph.schema.views import default_views


def schema_of(*tables):
    relations = tuple(sorted(Relation(*table.split("__")) for table in tables))
    return Schema(tuple(sorted({end for r in relations for end in (r.src, r.dst)})), relations)


DBLP = schema_of("author__writes__paper", "paper__has__term", "paper__in__venue")
MESSY = schema_of(
    "user__buys__item", "user__views__item", "item__like__item", "web-shop__sells__item"
)
BUYS, LIKE = Relation("user", "buys", "item"), Relation("item", "like", "item")


@pytest.mark.parametrize(
    "text",
    [
        "user-buys-item-~like-item",
        "buys-~like",
        "user - buys - ~like - item",
        "user__buys__item-~item__like__item",
        ["user", "buys", "item", "~like"],
    ],
)
def test_spellings_of_one_metapath(text):
    assert parse_metapath(text, MESSY) == (Step(BUYS), Step(LIKE, reverse=True))


def test_a_hyphen_inside_a_name_does_not_split_it():
    path = parse_metapath("item-web-shop-item", MESSY)
    assert [step.end for step in path] == ["web-shop", "item"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user-item", "ambiguous.*user-buys-item, user-views-item"),
        ("item-item", "ambiguous.*item-like-item, item-~like-item"),
        ("user-web-shop", "not in the graph"),
        ("item-buys", "not in the graph.*item-~buys-user"),
        ("usr-item", "Did you mean 'user'"),
        ("user", "has no step"),
    ],
)
def test_bad_metapaths_are_explained(text, message):
    with pytest.raises(InputError, match=message):
        parse_metapath(text, MESSY)


def test_default_views_of_dblp_are_the_papers():
    assert [format_metapath(view, DBLP) for view in default_views(DBLP, "author")] == [
        "author-paper-author",
        "author-paper-term-paper-author",
        "author-paper-venue-paper-author",
    ]


@pytest.mark.parametrize("node_type", MESSY.node_types)
def test_default_views_use_every_relation_at_the_type_and_parse_back(node_type):
    views = default_views(MESSY, node_type)
    assert {view[0] for view in views} == set(MESSY.steps_from(node_type))
    assert [parse_metapath(format_metapath(view, MESSY), MESSY) for view in views] == views


def test_the_trie_shares_the_level_that_dblps_views_have_in_common():
    levels = trie_levels(default_views(DBLP, "author"))
    assert len(levels) == 2 + 4 + 4 - 2
    assert all(len(tail) == 1 or tail[1:] in levels[:n] for n, tail in enumerate(levels))
