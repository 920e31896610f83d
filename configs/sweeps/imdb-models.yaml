# Every model on IMDb. The first eight are those of Tables III and IV of MV-HetGNN's paper.
graph:
  tables: data/imdb/tables
model:
  name: mv-hetgnn
  metapaths:
    - movie-director-movie
    - movie-actor-movie
    - movie-director-movie-actor-movie
    - movie-actor-movie-director-movie
  dropout: 0.2
  input_dropout: 0.8
  reconstruction: 0.2
task:
  kind: node-classification
  target: movie
  label_propagation: false
  self_training: false
output: runs/sweeps/imdb-models
sweep:
  seeds: 3
  metrics: [svm.0.2.macro_f1, svm.macro_f1, test.nmi, test.ari]
  systems:
    # The head's loss is least before the walks have converged, so they stop on its Macro-F1.
    metapath2vec:
      model: {name: metapath2vec, metapaths: [movie-director-movie-actor-movie]}
      train: {epochs: 20, patience: 20}
      task.select: macro_f1
    HERec:
      model: {name: herec, metapaths: [movie-director-movie-actor-movie]}
      train: {epochs: 16, patience: 16}
      task.select: macro_f1
    GCN:
      model: {name: gcn}
      train.weight_decay: 0.01
      grid: &each-metapath
        model.metapaths: [[movie-director-movie], [movie-actor-movie]]
    GAT: {model: {name: gat}, train.weight_decay: 0.01, grid: *each-metapath}
    HAN: {model: {name: han, dropout: 0.7}, train: {learning_rate: 0.003, weight_decay: 0.003}}
    HGT: {model: {name: hgt, dropout: 0.8}, train.learning_rate: 0.003}
    MAGNN:
      model: {name: magnn, dropout: 0.8}
      train: &slow {learning_rate: 0.002, weight_decay: 0.02}
    MV-HetGNN: {train: {learning_rate: 0.0015, weight_decay: 0.02, patience: 40}}
    R-GCN: {model: {name: r-gcn, dropout: 0.7}, train: *slow}
    R-GraphSAGE: {model: {name: r-graphsage, dropout: 0.7}, train: *slow}
    RAHMeN: {model: {name: rahmen}}
    GATNE-T: {model: {name: gatne, variant: transductive}, train.epochs: 8, task.select: macro_f1}
    GATNE-I: {model: {name: gatne, variant: inductive}, train.epochs: 4, task.select: macro_f1}
    MNE: {model: {name: mne}, train.epochs: 8, task.select: macro_f1}
    DeepWalk: {model: {name: deepwalk}, train.epochs: 5, task.select: macro_f1}
    node2vec: {model: {name: node2vec}, train.epochs: 5, task.select: macro_f1}
