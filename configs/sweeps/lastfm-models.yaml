# Every model on Last.fm. The first eight are those of Table V of MV-HetGNN's paper.
# As there, pairs are scored from their embeddings alone.
graph:
  tables: data/lastfm/tables
  undirected: [friend_of]
model:
  name: mv-hetgnn
  metapaths: &metapaths
    - user-user
    - user-artist-user
    - user-artist-tag-artist-user
    - artist-user-artist
    - artist-user-user-artist
    - artist-tag-artist
  inputs: structural
task:
  kind: link-prediction
  target: listens_to
  pair_features: false
  ranked_nodes: 0
train:
  epochs: 12
  patience: 4
output: runs/sweeps/lastfm-models
sweep:
  seeds: 3
  metrics: [test.auc, test.ap, warm.auc, cold.auc]
  systems:
    metapath2vec: {model: {name: metapath2vec, metapaths: [user-artist-user]}, train.epochs: 6}
    HERec:
      model: {name: herec, metapaths: [user-artist-user, artist-tag-artist]}
      train.epochs: 5
    GCN: {model: {name: gcn, inputs: structural}}
    GAT: {model: {name: gat, inputs: structural}}
    HAN:
      model: {name: han, inputs: structural, metapaths: *metapaths}
      train.fanout: 8
      train.batch_size: 2000
    HGT: {model: {name: hgt, inputs: structural, heads: 2}}
    MAGNN:
      model: {name: magnn, inputs: structural, metapaths: *metapaths, heads: 1, instances: 8}
    MV-HetGNN: {train.epochs: 25}
    R-GCN: {model: {name: r-gcn, inputs: structural}, train.epochs: 20}
    R-GraphSAGE: {model: {name: r-graphsage, inputs: structural}, train.epochs: 20}
    RAHMeN: {model: {name: rahmen, inputs: structural}, train.epochs: 8}
    GATNE-T: {model: {name: gatne, variant: transductive}, train.epochs: 8}
    GATNE-I: {model: {name: gatne, variant: inductive}, train.epochs: 4}
    MNE: {model: {name: mne}, train.epochs: 8}
    DeepWalk: {model: {name: deepwalk}, train.epochs: 5}
    node2vec: {model: {name: node2vec}, train.epochs: 5}
