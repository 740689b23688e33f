# Synthetic single-cell counts: gamma-Poisson molecules, of which sequencing captures a share.
# Try: opreg run configs/single_cell.yaml --set cells=1e6 --chunk cells --out cells.zarr
version: 1
seed: 2017
params:
  cells: 10000
  genes: 2000
  bcv: 0.4               # biological coefficient of variation
  capture: 0.3           # the mean share of molecules that is seen
steps:
  - {id: base, op: gamma, alpha: 0.6, scale: 10, size: genes}
  - {id: log_size, op: normal, std: 0.3, size: [cells, 1]}
  - {id: efficiency, op: beta, alpha: 20 * capture, beta: 20 * (1 - capture), size: [cells, 1]}
  # A name keeps this column small: inside the next step's scale, exp would run for every gene.
  - {id: cell_scale, expr: exp(log_size) * bcv**2}
  - {id: level, op: gamma, alpha: 1 / bcv**2, scale: cell_scale * base}
  - {id: molecules, op: poisson, rate: level, dtype: int32}
  - {id: counts, op: binomial, count: molecules, prob: efficiency, dtype: int32}
  - id: library
    expr: sum(counts, axis=1, keepdims=True)
  - id: normalised
    expr: log1p(10000 * counts / maximum(library, 1))
outputs: [counts, library, normalised]
