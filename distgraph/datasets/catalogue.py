"""Each data set's address, terms and conversion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from distgraph.datasets import magnn, multiplex, ogb
from distgraph.datasets.columns import Tables
from distgraph.datasets.source import Source

_GITHUB = "https://raw.githubusercontent.com"
_SNAP = "https://snap.stanford.edu"
_MAGNN = "as prepared for MAGNN (Fu, Zhang, Meng and King, WWW 2020)"
_GATNE = "sampled and split for GATNE (Cen et al., KDD 2019), whose repository is MIT-licensed"
_OHMNET = "OhmNet's tissue networks (Zitnik and Leskovec, Bioinformatics 2017). Cite that paper."


@dataclass(frozen=True)
class Dataset:
    convert: Callable[[Source], Tables]
    urls: dict[str, str]
    """By file name. Empty if only a local copy will do."""
    terms: str


def _files(folder: str, *names: str) -> dict[str, str]:
    return {name: f"{folder}/{name}" for name in names}


def _gatne_files(name: str) -> dict[str, str]:
    return _files(f"{_GITHUB}/THUDM/GATNE/master/data/{name}", "train.txt", "valid.txt", "test.txt")


DATASETS = {
    "dblp": Dataset(
        magnn.dblp,
        {"dblp.zip": "https://www.dropbox.com/s/yh4grpeks87ugr2/DBLP_processed.zip?dl=1"},
        "Four-area DBLP by Ji, Sun, Danilevsky, Han and Gao (ECML PKDD 2010), with labels by Gao "
        f"et al. (NIPS 2009), {_MAGNN}. For academic and educational use only. Cite the first two "
        "papers, and do not redistribute it without permission.",
    ),
    "imdb": Dataset(
        magnn.imdb,
        {"imdb.zip": "https://www.dropbox.com/s/g0btk9ctr1es39x/IMDB_processed.zip?dl=1"},
        f"The IMDB 5000 movie table, {_MAGNN}. No licence is stated there.",
    ),
    "lastfm": Dataset(
        magnn.lastfm,
        _files(
            f"{_GITHUB}/cynricfu/MAGNN/master/data/raw/LastFM",
            "user_artist.dat",
            "user_user(original).dat",
            "artist_tag.dat",
            "train_val_test_idx.npz",
        ),
        f"HetRec 2011 Last.fm (Cantador, Brusilovsky and Kuflik; GroupLens), {_MAGNN}. "
        "Check GroupLens's terms before any commercial use.",
    ),
    "amazon": Dataset(
        partial(multiplex.gatne, node_type="product"),
        _gatne_files("amazon"),
        f"Electronics from McAuley's Amazon data, {_GATNE}. It states no terms for the data. "
        "As published, some training rows repeat test edges.",
    ),
    "youtube": Dataset(
        partial(multiplex.gatne, node_type="user", needs_train=False),
        _gatne_files("youtube"),
        f"The ASU YouTube network (Tang and Liu), {_GATNE}. It states no terms for the data.",
    ),
    "twitter": Dataset(
        multiplex.twitter,
        _files(
            f"{_SNAP}/data",
            *(f"higgs-{layer}_network.edgelist.gz" for layer in multiplex.TWITTER_LAYERS),
        ),
        "Higgs Twitter (De Domenico, Lima, Mougel and Musolesi, 2013; SNAP). Cite that paper. "
        "The split is not the one of RAHMeN's authors.",
    ),
    "tissue-ppi": Dataset(
        multiplex.tissue_ppi, _files(f"{_SNAP}/ohmnet", "bio-tissue-networks.tar.gz"), _OHMNET
    ),
    "tissue-ppi-inductive": Dataset(
        multiplex.tissue_ppi_inductive,
        {},
        f"{_OHMNET} The held-out edges are those of RAHMeN's authors (NASCL/rahmen-anon on "
        "GitHub), who state no licence.",
    ),
    "ogbn-mag": Dataset(
        ogb.mag,
        _files(f"{_SNAP}/ogb/data/nodeproppred", "mag.zip"),
        "ogbn-mag from the Open Graph Benchmark (Hu et al., NeurIPS 2020), a part of the "
        "Microsoft Academic Graph. Licence: ODC-BY.",
    ),
}
