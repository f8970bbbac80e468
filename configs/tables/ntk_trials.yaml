title: The predictor under Adam and cross-entropy, on Split-MNIST
note: >
  Cosines of predicted and real drift on 200 probes of the first task, over the second. A trial learns that task in advance by the
  run's own steps, in another batch order, with the whole network or only its body linearised. A rerun linearises nothing, so
  it shows what the batch order alone changes. The formula is Proposition 1 for the whole network, with λ = 1 and 300
  examples; it is refused under batch norm. Accuracy is on the first task after the second, as the network trial predicts it.
benchmark: split_mnist
seeds: 3
set:
  data.first_tasks: 2
  model.diagnostics: Diagnostics
  model.diagnostics.predict: [network]
  model.diagnostics.probes: 200
  model.diagnostics.ridge: 1
  model.diagnostics.examples: 300
  model.diagnostics.trials: [network, body, rerun]
short: {data.train_per_class: 20}
rank: false
metrics: [Formula, Network, Body, Rerun, 'Formula, centred', 'Network, centred', 'Body, centred', 'Rerun, centred', Predicted accuracy, Real accuracy]
columns:
  Formula: {path: tasks.1.prediction.network_converged.cosine, better: high, decimals: 3}
  Network: {path: tasks.1.prediction.network_trial.cosine, decimals: 3}
  Body: {path: tasks.1.prediction.body_trial.cosine, decimals: 3}
  Rerun: {path: tasks.1.prediction.rerun_trial.cosine, decimals: 3}
  Formula, centred: {path: tasks.1.prediction.network_converged.centred_cosine, decimals: 3}
  Network, centred: {path: tasks.1.prediction.network_trial.centred_cosine, decimals: 3}
  Body, centred: {path: tasks.1.prediction.body_trial.centred_cosine, decimals: 3}
  Rerun, centred: {path: tasks.1.prediction.rerun_trial.centred_cosine, decimals: 3}
  Predicted accuracy: {path: tasks.1.predicted_accuracy.network_trial.0, decimals: 1}
  Real accuracy: {path: matrix.1.0, decimals: 1}
rows:
  finetune: {label: Fine-tuning}
  er: {label: Replay}
  batch_norm:
    label: Fine-tuning the reduced ResNet-18 at width 8, on 250 images a class
    method: finetune
    set:
      model.network: cllight.networks.ReducedResNet18
      model.network.width: 8
      data.train_per_class: 250
      data.test_per_class: 100
      data.batch_size: 32
