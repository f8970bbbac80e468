title: Choosing a protocol for the NTK paper, Split-CIFAR-10
note: >
  Fine-tuning alone, with the whole-network kernel. A row gives the convolutions' channels, the epochs a task and the batch size.
  The protocol to take is the one with the least mean absolute log ratio to the four published figures.
include: shared/ntk_on_cifar10.yaml
seeds: 3
set: {model.diagnostics: Diagnostics, model.diagnostics.predict: [], model.diagnostics.kernel: network}
rank: false
columns:
  Vulnerable: tasks.-1.drift.vulnerable
  Other: tasks.-1.drift.other
  Mean angle: tasks.-1.angle.mean
rows:
  shared_32x64x64_5_128:
    label: Shared head; 32-64-64, 5, 128
    method: finetune
    set: {model.network.channels: [32, 64, 64], model.epochs: 5, data.batch_size: 128}
    published: &shared {tasks.-1.drift.vulnerable: 146.6, tasks.-1.drift.other: 106.1, tasks.-1.angle.mean: 34.0}
  shared_32x64x64_5_64:
    label: Shared head; 32-64-64, 5, 64
    method: finetune
    set: {model.network.channels: [32, 64, 64], model.epochs: 5, data.batch_size: 64}
    published: *shared
  shared_32x64x64_10_128:
    label: Shared head; 32-64-64, 10, 128
    method: finetune
    set: {model.network.channels: [32, 64, 64], model.epochs: 10, data.batch_size: 128}
    published: *shared
  shared_32x64x64_20_128:
    label: Shared head; 32-64-64, 20, 128
    method: finetune
    set: {model.network.channels: [32, 64, 64], model.epochs: 20, data.batch_size: 128}
    published: *shared
  shared_32x64x64x128_10_128:
    label: Shared head; 32-64-64-128, 10, 128
    method: finetune
    set: {model.network.channels: [32, 64, 64, 128], model.epochs: 10, data.batch_size: 128}
    published: *shared
  shared_16x32_10_128:
    label: Shared head; 16-32, 10, 128
    method: finetune
    set: {model.network.channels: [16, 32], model.epochs: 10, data.batch_size: 128}
    published: *shared
  heads_32x64x64_5_128:
    label: Task heads; 32-64-64, 5, 128
    method: finetune
    set: {model.network.channels: [32, 64, 64], model.epochs: 5, data.batch_size: 128, data.scenario: task}
    published: &heads {forgetting: 16.7}
  heads_32x64x64_5_64:
    label: Task heads; 32-64-64, 5, 64
    method: finetune
    set: {model.network.channels: [32, 64, 64], model.epochs: 5, data.batch_size: 64, data.scenario: task}
    published: *heads
  heads_32x64x64_10_128:
    label: Task heads; 32-64-64, 10, 128
    method: finetune
    set: {model.network.channels: [32, 64, 64], model.epochs: 10, data.batch_size: 128, data.scenario: task}
    published: *heads
  heads_32x64x64_20_128:
    label: Task heads; 32-64-64, 20, 128
    method: finetune
    set: {model.network.channels: [32, 64, 64], model.epochs: 20, data.batch_size: 128, data.scenario: task}
    published: *heads
  heads_32x64x64x128_10_128:
    label: Task heads; 32-64-64-128, 10, 128
    method: finetune
    set: {model.network.channels: [32, 64, 64, 128], model.epochs: 10, data.batch_size: 128, data.scenario: task}
    published: *heads
  heads_16x32_10_128:
    label: Task heads; 16-32, 10, 128
    method: finetune
    set: {model.network.channels: [16, 32], model.epochs: 10, data.batch_size: 128, data.scenario: task}
    published: *heads
