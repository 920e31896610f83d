# MV-HetGNN's encoders and fusions on Last.fm: Table VI of its paper.
# Pairs are scored from their embeddings alone, so that the variants' differences show.
# The runs are narrower and shorter than configs/lastfm-mv-hetgnn.yaml, to keep thirty of them cheap.
graph:
  tables: data/lastfm/tables
  undirected: [friend_of]
model:
  name: mv-hetgnn
  metapaths:
    - user-user
    - user-artist-user
    - user-artist-tag-artist-user
    - artist-user-artist
    - artist-user-user-artist
    - artist-tag-artist
  inputs: structural
  width: 32
task:
  kind: link-prediction
  target: listens_to
  pair_features: false
  ranked_nodes: 100
train:
  epochs: 12
  patience: 4
output: runs/sweeps/lastfm-ablations
sweep:
  seeds: 3
  metrics: [test.auc, test.ap, warm.auc]
  systems:
    MV-HetGNN: {}
    HAN encoder: {model.encoder: han}
    MAGNN encoder: {model.encoder: magnn}
    No TransE: {model.encoder: no-transe}
    Attention encoder: {model.encoder: attention}
    Concat fusion: {model.fusion: concat}
    Mean fusion: {model.fusion: mean}
    Attention fusion: {model.fusion: attention}
    No autoencoder: {model.fusion: no-autoencoder}
    No regulariser: {model.orthogonality: 0}
