# A Bayesian A/B test of two conversion rates, on synthetic counts. Try: opreg run configs/ab_test.yaml
version: 1
seed: 1763
params:
  draws: 1000000
  visitors: [4000, 4100]    # of A, and of B
  buyers: [200, 243]
  prior: 1                  # Beta(prior, prior) for each rate
steps:
  - {id: rate, op: beta, alpha: prior + buyers, beta: prior + visitors - buyers, size: [draws, 2]}
  - id: lift
    expr: rate[:, 1] / rate[:, 0] - 1
  - id: chance_b_wins
    expr: mean(lift > 0)
  # The conversion that is given up, on average, by choosing A and by choosing B.
  - id: expected_loss
    expr: mean(max(rate, axis=1, keepdims=True) - rate, axis=0)
  # What B might add to a year's income, with visitors and the value of an order both uncertain.
  - {id: yearly_visitors, op: uniform, low: 1.5e5, high: 2.5e5, size: draws}
  - {id: order_value, op: normal, mean: 40, std: 3, size: draws}
  - id: yearly_gain
    expr: (rate[:, 1] - rate[:, 0]) * yearly_visitors * order_value
outputs: [lift, chance_b_wins, expected_loss, yearly_gain]
