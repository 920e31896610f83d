# RAHMeN's paper on unseen proteins: its table, its ablations, and the other models beside them.
# All train on walks and score a pair by cosine. Their width is 64, not 200, and the runs are short.
# Write the tables first: distgraph dataset tissue-ppi-inductive data/tissue-ppi-inductive/tables --source FOLDER
graph:
  tables: data/tissue-ppi-inductive/tables
  undirected: true
model:
  name: rahmen
  layers: 1
  dropout: 0
task:
  kind: skip-gram
  inductive: true
  ranked_nodes: 0
train:
  epochs: 4
  batch_size: 4400
  fanout: 5
output: runs/sweeps/tissue-ppi-inductive-models
sweep:
  seeds: 3
  metrics: [auc, f1]
  systems:
    RAHMeN:
      model.inputs: ids
      train: {epochs: 14, patience: 14, halve_every: 10, batch_size: 4400, learning_rate: 0.001, table_learning_rate: 0.03}
    GATNE-I: {model: {name: gatne, window: 2}, train.epochs: 3}
    R-GCN: {model.name: r-gcn}
    R-GraphSAGE: {model.name: r-graphsage}
    HAN: {model.name: han}
    GCN: {model.name: gcn}
    GAT: {model.name: gat}
    HGT: {model.name: hgt, train.epochs: 2}
    MAGNN: {model.name: magnn, model.heads: 1, model.instances: 5, train.epochs: 2}
    MV-HetGNN: {model.name: mv-hetgnn, train.epochs: 3}
