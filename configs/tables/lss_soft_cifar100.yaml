title: Projection paper, Figures 3a and 6, Split CIFAR-100
include: [shared/lss_on_cifar100.yaml, shared/lss_soft.yaml]
short: {data.first_tasks: 3, model.epochs: 5}
