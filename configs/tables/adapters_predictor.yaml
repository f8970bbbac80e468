title: The predictor on adapters of DINOv2 ViT-S
note: >
  A small protocol, which shows how well the predictor follows each method, and not which method is best. Two CIFAR-100 tasks
  that are easily confused (boy, man, maple; girl, woman, oak) have 8 training and 8 test images a class, at 112 pixels. Each
  takes 9 steps, with the method file's settings, untuned. The figures are for the drift of 12 probes of the first task over the
  second, as a trial with the body linearised predicts it. A rerun linearises nothing, and shows what other draws alone change.
  Modes are the fewest that hold 90% of the drift. Accuracy is on both tasks at the end, where one image is 2.1 points.
  RanPAC takes no step in the second task, so its prediction is exact.
benchmark: frozen_cifar100
set:
  data.tasks: 2
  data.classes: [11, 46, 47, 35, 98, 52]
  data.train_per_class: 8
  data.test_per_class: 8
  data.batch_size: 8
  model.epochs: 3
  model.network.name: vit_small_patch14_dinov2.lvd142m
  model.network.image_size: 112
  model.diagnostics: Diagnostics
  model.diagnostics.probes: 12
  model.diagnostics.predict: []
  model.diagnostics.trials: [body, rerun]
short: {data.train_per_class: 2, data.test_per_class: 1, model.epochs: 1, model.network.image_size: 28}
rank: false
metrics: [Cosine, Rerun, Centred, 'Rerun, centred', Predicted modes, Real modes, Predicted accuracy, Rerun's accuracy, Real accuracy]
columns:
  Cosine: {path: tasks.1.prediction.body_trial.cosine, better: high, decimals: 3}
  Rerun: {path: tasks.1.prediction.rerun_trial.cosine, decimals: 3}
  Centred: {path: tasks.1.prediction.body_trial.centred_cosine, decimals: 3}
  Rerun, centred: {path: tasks.1.prediction.rerun_trial.centred_cosine, decimals: 3}
  Predicted modes: {path: tasks.1.prediction.body_trial.modes, decimals: 0}
  Real modes: {path: tasks.1.modes, decimals: 0}
  Predicted accuracy: {path: tasks.1.predicted_accuracy.body_trial.*, decimals: 1}
  Rerun's accuracy: {path: tasks.1.predicted_accuracy.rerun_trial.*, decimals: 1}
  Real accuracy: {path: matrix.1.*, decimals: 1}
rows:
  lora: {label: 'LoRA, unprotected', method: finetune, set: {model.network.adapter: LoRA}}
  lora_spectral: {label: 'LoRA, spectral penalty', method: spectral, set: {model.network.adapter: LoRA, model.probes: 12}}
  l2p: {label: L2P}
  dualprompt: {label: DualPrompt}
  coda_prompt: {label: CODA-Prompt}
  inflora: {label: InfLoRA}
  sd_lora: {label: SD-LoRA}
  slca: {label: SLCA}
  best_adapter: {label: Best adapter}
  ranpac_adapter: {label: 'RanPAC, width 1,000', set: {model.width: 1000}}
