title: NTK paper, Figure 1 (centre) and Appendix B, Split-MNIST
benchmark: split_mnist
seeds: 5
set: {model.clip_norm: null, model.diagnostics: Diagnostics, model.diagnostics.predict: []} # Adam needs no clipping, and the paper uses none
short: {data.train_per_class: 500, data.test_per_class: 200}
note: >
  Fine-tuning under a shared head. Energy is the share of task 1's drift after the next task in its top modes. Angles are
  between its top 10 modes then and after five tasks.
columns:
  Energy in 1 mode: tasks.1.cumulative_energy.0
  in 6: tasks.1.cumulative_energy.5
  in 10: tasks.1.cumulative_energy.9
  Mean angle: tasks.-1.angle.mean
  Largest: tasks.-1.angle.max
rows:
  last_layer:
    label: Last-layer kernel
    method: finetune
    set: {model.diagnostics.kernel: last_layer}
    published: {tasks.-1.angle.mean: 25.9, tasks.-1.angle.max: 83}
  network:
    label: Whole-network kernel
    method: finetune
    set: {model.diagnostics.kernel: network}
    published: {tasks.-1.angle.mean: 25.9, tasks.-1.angle.max: 83}
