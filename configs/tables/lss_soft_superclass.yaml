title: Projection paper, Figure 6, CIFAR-100 Superclass
include: [shared/lss_on_superclass.yaml, shared/lss_soft.yaml]
short: {data.first_tasks: 3, model.epochs: 5}
