seeds: 1
note: The soft penalty alone, with no projection.
columns: {First-pass ACC: first_pass_acc}
x_label: α (0 is cross-entropy alone)
set: {model.hard: null}
rows:
  plain: {label: Cross-entropy alone, method: lss_sgp, x: 0, set: {model.soft_weight: 0}}
  alpha:
    label: α = {value}
    method: lss_sgp
    sweep:
      model.soft.alpha:
        1:
        10:
        100:
        .inf: {label: α = ∞}
