title: Projection paper, Figures 3a and 6, Split CIFAR-100
benchmark: split_cifar100
seeds: 1
note: The soft penalty alone, with no projection.
columns: {First-pass ACC: first_pass_acc}
x_label: α (0 is cross-entropy alone)
set:
  model.threshold: 0.97
  model.threshold_growth: 0.003
  model.basis_examples: 125
  model.layer_examples: [24, 100, 100, 125, 125]
short: {data.first_tasks: 5, model.epochs: 10}
rows:
  plain: {label: Cross-entropy alone, method: lss_sgp, x: 0, set: {model.hard: null, model.soft_weight: 0}}
  alpha_1: {label: α = 1, method: lss_sgp, x: 1, set: {model.hard: null, model.soft.alpha: 1}}
  alpha_10: {label: α = 10, method: lss_sgp, x: 10, set: {model.hard: null, model.soft.alpha: 10}}
  alpha_100: {label: α = 100, method: lss_sgp, x: 100, set: {model.hard: null, model.soft.alpha: 100}}
  alpha_inf: {label: α = ∞, method: lss_sgp, x: .inf, set: {model.hard: null, model.soft.alpha: .inf}}
