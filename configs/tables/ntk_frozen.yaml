title: NTK paper, frozen ResNet-18 on CIFAR-100
include: shared/ntk_frozen.yaml
note: The paper gives 9.7 to 10.1 for GPM over its thresholds.
rows:
  ewc:
    choose: {model.strength: [0.01, 0.1, 0.3, 1, 3, 10, 100, 1000, 10000, 100000]}
    published: {acc: 9.9}
  lwf_probes:
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30]}
    published: {acc: 39.8, acc_std: 1.2}
  spectral:
    choose: {model.mu: [0.03, 0.1, 0.3, 1, 3, 10]}
    published: {acc: 39.9, acc_std: 1.5}
