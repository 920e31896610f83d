# RAHMeN's paper on Tissue-PPI: its table, its ablations, and the other models beside them.
# All train on walks and score a pair by cosine. Their width is 64, not 200, and the runs are short.
# Write the tables first: distgraph dataset tissue-ppi data/tissue-ppi/tables
graph:
  tables: data/tissue-ppi/tables
  undirected: true
model:
  name: rahmen
  layers: 1
  dropout: 0
task:
  kind: skip-gram
  folds: 5
  fold: 0
  ranked_nodes: 0
train:
  epochs: 4
  batch_size: 4400
  fanout: 5
output: runs/sweeps/tissue-ppi-models
sweep:
  seeds: 3
  metrics: [auc, f1]
  systems:
    RAHMeN: &rahmen
      train: {epochs: 18, patience: 18, halve_every: 13, batch_size: 4400, learning_rate: 0.001, table_learning_rate: 0.03}
    DeepWalk:
      model: {name: deepwalk, per_relation: true, walk_steps: 9, window: 2}
      train: {epochs: 2}
    node2vec:
      model: {name: node2vec, per_relation: true, walk_steps: 9, window: 2}
      train: {epochs: 2}
    MNE: {model: {name: mne, window: 2}, train: {epochs: 2}}
    GATNE-T: {model: {name: gatne, variant: transductive, window: 2}, train.epochs: 2}
    GATNE-I: {model: {name: gatne, variant: inductive, window: 2}, train.epochs: 2}
    R-GCN: {model.name: r-gcn}
    R-GraphSAGE: {model.name: r-graphsage}
    HAN: {model.name: han, train.epochs: 6}
    RAHMeN without attention: {<<: *rahmen, model.attention: none}
    RAHMeN with motifs: {<<: *rahmen, model.inputs: [ids, structural, motifs]}
    RAHMeN from motifs: {<<: *rahmen, model.inputs: motifs, train.epochs: 6, train.learning_rate: 0.005}
    GCN: {model.name: gcn}
    GAT: {model.name: gat}
    HGT: {model.name: hgt, train.epochs: 2}
    MAGNN: {model.name: magnn, model.heads: 1, model.instances: 5, train.epochs: 2}
    MV-HetGNN: {model.name: mv-hetgnn, train.epochs: 3}
    metapath2vec: {model: {name: metapath2vec, walk_steps: 9, window: 2}, train: {epochs: 2}}
    HERec: {model: {name: herec, walk_steps: 9, window: 2}, train: {epochs: 2}}
