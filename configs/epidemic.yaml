# A chain-binomial SIR epidemic, many times over. Try: opreg run configs/epidemic.yaml --plot epidemic.png
version: 1
seed: 1927
params:
  replicates: 100000
  days: 120
  population: 10000
  seeded: 3              # infectious on day 0
  r0: 2.5                # people whom one case infects, while everyone else is susceptible
  infectious_days: 5     # on average
steps:
  - id: day
    loop: days
    state:
      susceptible: population - seeded
      infectious: seeded
    steps:
      - id: infected
        op: binomial
        count: susceptible
        prob: -expm1(-r0 / infectious_days / population * infectious)
        size: replicates
      - id: recovered
        op: binomial
        count: infectious
        prob: 1 / infectious_days
        size: replicates
    next:
      susceptible: susceptible - infected
      infectious: infectious + infected - recovered
    record:
      prevalence: infectious
  - id: final_size
    expr: population - susceptible
  - id: peak
    expr: max(prevalence, axis=0)
outputs: [prevalence, final_size, peak]
