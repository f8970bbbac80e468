note: Every row keeps the settings chosen on MNIST.
short: {data.train_per_class: 500, data.test_per_class: 200}
rows:
  best_replay:
    label: Coreset replay
  er:
    label: Replay
    set: {model.clip_norm: 1, data.crop_padding: 1}
  derpp:
    label: DER++
    set: {model.clip_norm: 1, data.crop_padding: 1, model.alpha: 0.1, model.beta: 2}
  lwf_probes:
    label: LwF on probes
    set: {model.clip_norm: 1, data.crop_padding: 0, model.strength: 30}
  spectral:
    label: Spectral, k = 100
    set: {model.k: 100, model.clip_norm: 1, data.crop_padding: 0, model.mu: 1}
