seeds: 10
rows:
  sgp_sgp:
    label: SGP soft, SGP hard
    method: lss_sgp
    set: {model.soft: SGP}
  lss_sgp:
    label: LSS soft, SGP hard
    method: lss_sgp
  lss_lss:
    label: LSS soft, LSS hard
    method: lss_sgp
    set: {model.hard: LossSensitive}
  sgp:
    label: SGP
  control:
    label: LSS soft, SGP hard, λ = 0
    method: lss_sgp
    set: {model.soft_weight: 0}
