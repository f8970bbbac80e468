seeds: 10
short: {data.first_tasks: 5, model.epochs: 10}
rows:
  joint: {label: Multitask, bound: true, set: {model.at_once: true}}
  owm: {label: OWM}
  agem: {label: A-GEM}
  er: {label: ER with a reservoir, set: {model.write: during}}
  adam_nscl: {label: Adam-NSCL}
  gpm: {label: GPM}
  fs_dgpm: {label: FS-DGPM}
  cgp: {label: CGP}
  gpcns: {label: GPCNS}
  gpm_gpcns: {label: GPM + GPCNS}
  trgp_gpcns: {label: TRGP + GPCNS}
  sgp_gpcns: {label: SGP + GPCNS}
  trgp: {label: TRGP}
  sgp: {label: SGP}
  lss_trgp: {label: LSS + TRGP}
  lss_sgp: {label: LSS + SGP}
  lss_trgp_control: {label: 'LSS + TRGP, λ = 0', method: lss_trgp, set: {model.soft_weight: 0}}
  lss_sgp_control: {label: 'LSS + SGP, λ = 0', method: lss_sgp, set: {model.soft_weight: 0}}
