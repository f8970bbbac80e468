title: NTK paper, Figure 1 (centre) and Appendix B, Split-MNIST
include: [shared/ntk_on_mnist.yaml, shared/ntk_geometry.yaml]
rows:
  last_layer:
    published: {tasks.-1.angle.mean: 25.9, tasks.-1.angle.max: 83}
  network:
    published: {tasks.-1.angle.mean: 25.9, tasks.-1.angle.max: 83}
