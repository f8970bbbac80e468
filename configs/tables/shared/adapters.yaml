seeds: 3
metrics: [acc, average_incremental_acc, forgetting, stored_examples, seconds]
columns:
  Adapter bytes: {path: backbone_bytes, decimals: 0}
  Other state bytes: {path: state_bytes, decimals: 0}
rows:
  whitened_means:
    label: Frozen, whitened means
  centres:
    label: Frozen, whitened means on centres
    method: whitened_means
    set: {model.network.readout: centres}
  fecam:
    label: Frozen, FeCAM
    choose: {model.diagonal_shrinkage: [0.01, 0.1, 1, 10]}
  lora:
    label: LoRA, unprotected
    method: cllight.methods.AdapterMethod
    set: &lora
      model.network.adapter:
        class_path: cllight.networks.LoRA
        init_args: {rank: 16, blocks: 4, layers: [attn.qkv, attn.proj, mlp.fc1]}
    choose: &adam {model.lr: [0.0003, 0.001, 0.003, 0.01]}
  gpm:
    label: LoRA, GPM
    set: *lora
    choose: {<<: &two_rates {model.lr: [0.001, 0.003]}, model.threshold: [0.9, 0.99]}
  sgp:
    label: LoRA, SGP
    set: *lora
    choose: {<<: *two_rates, model.threshold: [0.9, 0.99]}
  lss_sgp:
    label: LoRA, LSS + SGP
    set: {<<: *lora, model.fisher_examples: 128}
    choose: {<<: *two_rates, model.threshold: [0.9, 0.99]}
  ewc:
    label: LoRA, EWC
    set: {<<: *lora, model.fisher_examples: 128}
    choose: {<<: *two_rates, model.strength: [auto, 10000]}
  spectral:
    label: LoRA, spectral
    set: {<<: *lora, model.probes: 16}
    choose: {<<: *two_rates, model.mu: [0.03, 0.3]}
  l2p:
    label: L2P
    choose: &higher {model.lr: [0.001, 0.003, 0.01, 0.03]}
  dualprompt:
    label: DualPrompt
    choose: *higher
  coda_prompt:
    label: CODA-Prompt
    choose: *higher
  inflora:
    label: InfLoRA
    choose: *higher
  sd_lora:
    label: SD-LoRA
    choose: *higher
  slca:
    label: SLCA
    choose: *higher
  ranpac_adapter:
    label: RanPAC with its adapter
    choose: {model.lr: [0.003, 0.01, 0.03, 0.1]}
  joint:
    label: LoRA, joint
    set: {<<: *lora, model.at_once: true}
    choose: *adam
  best_adapter:
    label: Best adapter
