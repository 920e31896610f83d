"""RAHMeN against its equations, one node and relation at a time."""

import numpy as np
import pytest
import torch
from link_graphs import link_config, market_tables, multiplex_tables
from stage_runs import assembled, assert_same_values_and_gradients, neighbour_lists
from torch.nn.functional import elu


@pytest.mark.parametrize("attention", ["sources", "outputs", "none"])
@pytest.mark.parametrize("graph", ["undirected", "directed", "typed"])
def test_two_layers_equal_the_equations(tmp_path, graph, attention):
    tables = market_tables() if graph == "typed" else multiplex_tables(30)
    kind, target = ("user", "buys") if graph == "typed" else ("n", "a")
    settings = [f"model.attention={attention}", f"graph.undirected={graph == 'undirected'}"]
    settings += [f"task.target={target}", "task.valid_fraction=0", "task.test_fraction=0"]
    built = assembled(link_config(tmp_path, tables), *settings, "model.inputs=ids")
    model, near = built.model, neighbour_lists(tables, built.store)
    x = {name[6:]: torch.tensor(table.weights) for name, table in built.runner.tables.items()}
    for bias in model.inputs.parameters():
        bias.data.zero_()
    count, known = len(model.relations), {}

    def h(depth, node_type, node):
        if not depth:
            return x[node_type][node].expand(count, -1)
        if (depth, node_type, node) not in known:
            known[depth, node_type, node] = layer(depth, node_type, node)
        return known[depth, node_type, node]

    def layer(depth, node_type, node):
        w, g = model.layers[depth - 1], []
        for r, relation in enumerate(model.relations):
            total = h(depth - 1, node_type, node)[r] @ w.own[r] + w.bias
            steps = [s for s in near if s.relation == relation and s.start == node_type]
            lists = [(s, near[s][node]) for s in steps]
            if graph == "undirected":
                lists = [(steps[0], set(lists[0][1] + lists[1][1]))]
            for step, others in lists:
                if others:
                    mean = torch.stack([h(depth - 1, step.end, j)[r] for j in others]).mean(0)
                    total = total + mean @ w.neighbours[int(step.reverse and len(steps) == 2), r]
            g.append(elu(w.norm(total)))
        if attention == "none":
            return torch.stack(g)
        e = torch.stack([torch.tanh(g[r] @ w.keys[r]) @ w.queries[r] for r in range(count)])
        return e.softmax(1 if attention == "sources" else 0) @ torch.stack(g)

    seeds, stage = np.array([3, 0, 11]), model.embeddings[kind]
    assert_same_values_and_gradients(
        built.run([stage], seeds).outputs[stage],
        torch.stack([h(2, kind, node) for node in seeds]),
        list(model.layers.parameters()),
    )
