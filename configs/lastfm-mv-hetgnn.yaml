# MV-HetGNN predicts who listens to which artist.
# Write the tables first: distgraph dataset lastfm data/lastfm/tables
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
task:
  kind: link-prediction
  target: listens_to
train:
  epochs: 25
  patience: 4
output: runs/lastfm-mv-hetgnn
