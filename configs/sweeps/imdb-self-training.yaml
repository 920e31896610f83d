# What self-training and label propagation add to a run without any settings.
graph:
  tables: data/imdb/tables
model:
  name: mv-hetgnn
task:
  kind: node-classification
output: runs/sweeps/imdb-self-training
sweep:
  seeds: 3
  systems:
    MV-HetGNN: {}
    MV-HetGNN without: {task.self_training: false, task.label_propagation: false}
    R-GraphSAGE: {model.name: r-graphsage}
    R-GraphSAGE without:
      {model.name: r-graphsage, task.self_training: false, task.label_propagation: false}
