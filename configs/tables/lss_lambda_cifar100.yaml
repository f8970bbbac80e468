title: Projection paper, Figure 4, Split CIFAR-100
include: [shared/lss_on_cifar100.yaml, shared/lss_lambda.yaml]
set: {model.soft.alpha: 10, model.hard.alpha: 10}
rows:
  squared:
    sweep: {model.soft_weight: [0, 0.0001, 0.001, 0.01, 0.1, 1, 10, 150]}
  mean:
    label: λ = {value}, mean over entries
    method: lss_sgp
    series: Mean over entries
    set: {model.soft_reduction: mean}
    sweep: {model.soft_weight: [1, 10, 50, 150]}
