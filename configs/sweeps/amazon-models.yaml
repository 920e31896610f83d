# RAHMeN's paper on Amazon: its table, its ablations, and the other models beside them.
# All train on walks and score a pair by cosine. Their width is 64, not 200, and the runs are short.
# Write the tables first: distgraph dataset amazon data/amazon/tables
graph:
  tables: data/amazon/tables
  undirected: true
model:
  name: rahmen
  inputs: structural    # in place of the products' attributes, which are not at hand
task:
  kind: skip-gram
  keep_echoes: true     # the published scores include these repeats of test edges
  ranked_nodes: 0
train:
  epochs: 5
  steps_per_epoch: 8
output: runs/sweeps/amazon-models
sweep:
  seeds: 3
  metrics: [auc, f1]
  systems:
    RAHMeN: &rahmen {train: {epochs: 10, learning_rate: 0.005, table_learning_rate: 0.02}}
    DeepWalk: {model: {name: deepwalk, per_relation: true}, train: {epochs: 2}}
    node2vec: {model: {name: node2vec, per_relation: true}, train: {epochs: 2}}
    MNE: {model: {name: mne}, train.epochs: 6}
    GATNE-T: {model: {name: gatne, variant: transductive}, train.epochs: 8}
    GATNE-I: {model.name: gatne}
    R-GCN: {model.name: r-gcn}
    R-GraphSAGE: {model.name: r-graphsage}
    HAN: {model.name: han}
    RAHMeN without attention: {<<: *rahmen, model.attention: none}
    RAHMeN with motifs: {<<: *rahmen, model.inputs: [structural, motifs]}
    RAHMeN from motifs: {<<: *rahmen, model.inputs: motifs}
    GCN: {model.name: gcn}
    GAT: {model.name: gat, train.epochs: 3}
    HGT: {model.name: hgt, model.layers: 1, train.epochs: 3}
    MAGNN: {model.name: magnn, model.heads: 1, model.instances: 10, train.epochs: 3}
    MV-HetGNN: {model.name: mv-hetgnn}
    metapath2vec: {model: {name: metapath2vec}, train: {epochs: 2}}
    HERec: {model: {name: herec}, train: {epochs: 2}}
