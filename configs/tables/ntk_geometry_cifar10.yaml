title: NTK paper, Figure 1 (centre) and Appendix B, Split-CIFAR-10
include: [shared/ntk_on_cifar10.yaml, shared/ntk_geometry.yaml]
seeds: 3
rows:
  last_layer:
    published: {tasks.-1.angle.mean: 34.0}
  network:
    published: {tasks.-1.angle.mean: 34.0}
