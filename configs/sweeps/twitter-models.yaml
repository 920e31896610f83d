# RAHMeN's paper on Twitter: its table, its ablations, and the other models beside them.
# All train on walks and score a pair by cosine. Most are narrower than 200, and the runs are short.
# Write the tables first: distgraph dataset twitter data/twitter/tables
graph:
  tables: data/twitter/tables
  undirected: true
model:
  name: rahmen
  width: 128
  layers: 1
  dropout: 0.5
  inputs: structural    # in place of the paper's DeepWalk features, which are not at hand
  structural_width: 128
task:
  kind: skip-gram
  ranked_nodes: 0
train:
  epochs: 4
  steps_per_epoch: 8
  learning_rate: 0.01
  table_learning_rate: 0.1
  weight_decay: 0.0001
output: runs/sweeps/twitter-models
sweep:
  seeds: 3
  metrics: [auc, f1]
  systems:
    RAHMeN: {}
    DeepWalk:
      model: {name: deepwalk, per_relation: true}
      train: &briefly {epochs: 3, steps_per_epoch: 12}
    node2vec: {model: {name: node2vec, per_relation: true}, train: *briefly}
    DeepWalk over all relations:
      model: {name: deepwalk, negative_distribution: degree}
      train: {epochs: 1}
    MNE: {model: {name: mne}, train: {epochs: 2}}
    GATNE-T: {model: {name: gatne, variant: transductive}, train: {epochs: 3}}
    GATNE-I: {model.name: gatne, model.dropout: 0.3, model.edge_width: 20, train.batch_size: 1000}
    R-GCN: {model.name: r-gcn, train.weight_decay: 0}
    R-GraphSAGE: {model.name: r-graphsage, train.weight_decay: 0}
    HAN: {model.name: han, model.dropout: 0.4, train.learning_rate: 0.005, train.epochs: 3}
    RAHMeN, width 200:
      model: {name: rahmen, width: 200, layers: 1, dropout: 0.6, inputs: structural, structural_width: 256}
      train.learning_rate: 0.007
    HAN, width 200:
      model: {name: han, width: 200, dropout: 0.4, inputs: structural, structural_width: 256}
      train.learning_rate: 0.005
    RAHMeN without attention: {model.attention: none}
    RAHMeN with motifs: {model.inputs: [structural, motifs]}
    RAHMeN from motifs: {model.inputs: motifs, model.dropout: 0, train.weight_decay: 0}
    GCN:
      model: {name: gcn, inputs: structural}
      train: &plainly {epochs: 3, steps_per_epoch: 8}
    GAT: {model: {name: gat, inputs: structural, layers: 1}, train: *plainly}
    HGT: {model: {name: hgt, inputs: structural, layers: 1}, train: *plainly}
    MAGNN: {model: {name: magnn, inputs: structural, heads: 1, instances: 10}, train: *plainly}
    MV-HetGNN: {model: {name: mv-hetgnn, inputs: structural}, train: *plainly}
    metapath2vec: {model: {name: metapath2vec, walk_steps: 9}, train: {epochs: 2}}
    HERec: {model: {name: herec, walk_steps: 9}, train: {epochs: 2}}
