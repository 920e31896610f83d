# Past the paper, with self-training. Write the tables first: distgraph dataset imdb data/imdb/tables
graph:
  tables: data/imdb/tables
model:
  name: mv-hetgnn
  metapaths:
    - movie-director-movie
    - movie-actor-movie
    - movie-director-movie-actor-movie
    - movie-actor-movie-director-movie
  input_dropout: 0.8
  reconstruction: 0.2
task:
  kind: node-classification
  target: movie
  guesses_per_label: 4
  guess_weight: 2
train:
  learning_rate: 0.004
  weight_decay: 0.02
  epochs: 400
  patience: 60
output: runs/imdb-best
