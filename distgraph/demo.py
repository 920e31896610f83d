"""A generated shop: shoppers buy products, and products have brands.

The task is to tell a product's department. Its own features say little, who buys it and who
makes it say more, so the model has something to add to the baselines.
"""

from collections.abc import Iterable

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distgraph.arrays import Array
from distgraph.config import Config, load_config
from distgraph.files import Place
from distgraph.output import Output

DEPARTMENTS = np.array(["books", "garden", "kitchen", "sports", "toys"])
PRODUCTS, SHOPPERS, BRANDS, PURCHASES, FEATURES = 2000, 1000, 100, 8000, 16
DEMO = {
    "graph": {"tables": "(generated)"},
    "model": {"name": "mv-hetgnn"},
    "task": {"kind": "node-classification"},
    "output": "runs/demo",
}


def prepare_demo(overrides: Iterable[str]) -> Config:
    """Write the tables into the output, where they also serve as an example of the layout."""
    config = load_config(DEMO, overrides)
    output = Place.at(config.output)
    Output.check(output)
    tables = output / "demo-tables"
    for name, table in demo_tables().items():
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink)
        if not (tables / f"{name}.parquet").exists():
            (tables / f"{name}.parquet").write(sink.getvalue().to_pybytes())
    graph = msgspec.structs.replace(config.graph, tables=str(tables))
    return msgspec.structs.replace(config, graph=graph)


def demo_tables() -> dict[str, pa.Table]:
    random, kinds = np.random.default_rng(0), len(DEPARTMENTS)

    def partners(nodes: Array, count: int, loyalty: float) -> Array:
        """Node i belongs to department i % kinds, and mostly meets its like."""
        loyal = random.random(len(nodes)) < loyalty
        department = np.where(loyal, nodes % kinds, random.integers(kinds, size=len(nodes)))
        return random.integers(count // kinds, size=len(nodes)) * kinds + department

    def names(prefix: str, nodes: Array) -> list[str]:
        return [f"{prefix}-{node:04d}" for node in nodes]

    products, buyers = np.arange(PRODUCTS), random.integers(SHOPPERS, size=PURCHASES)
    centres = 0.3 * random.standard_normal((kinds, FEATURES))
    features = centres[products % kinds] + random.standard_normal((PRODUCTS, FEATURES))
    bought, brands = partners(buyers, PRODUCTS, 0.7), partners(products, BRANDS, 0.6)
    product_ids = names("product", products)
    return {
        "nodes/product": pa.table(
            {"id": product_ids, "label": DEPARTMENTS[products % kinds], "features": list(features)}
        ),
        "edges/shopper__buys__product": pa.table(
            {"src": names("shopper", buyers), "dst": names("product", bought)}
        ),
        "edges/product__made_by__brand": pa.table(
            {"src": product_ids, "dst": names("brand", brands)}
        ),
    }
