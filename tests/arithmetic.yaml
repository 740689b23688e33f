# The functions and the order of a sum decide stored numbers, so test_golden.py holds their digest.
version: 1
seed: 1
steps:
  - {id: x, op: normal, std: 5, size: [70, 301], dtype: float64}
  - {id: growing, expr: exp(x) + expm1(x / 64) + abs(x) ** x}
  - {id: shrinking, expr: log(abs(x)) + log1p(x * x) + log2(abs(x)) * log10(abs(x)) + sqrt(abs(x))}
  - {id: bounded, expr: sin(1000 * x) + cos(x) + tanh(x) + sigmoid(x) + x % 0.3}
  - {id: total, expr: sum(x)}
  - {id: across, expr: "sum(x, axis=0)"}
