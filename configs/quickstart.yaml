# A week of an online shop, simulated many times over. Try: opreg run configs/quickstart.yaml --set weeks=1000000
version: 1
seed: 42
params: {weeks: 100000, days: 7}
steps:
  # Interest varies from week to week, and each day's visits scatter around it.
  - {id: interest, op: gamma, alpha: 20, scale: 25, size: [weeks, 1]}
  - {id: visits, op: poisson, rate: interest, size: [weeks, days]}
  # Each visitor buys with that week's conversion rate.
  - {id: conversion, op: beta, alpha: 12, beta: 288, size: [weeks, 1]}
  - {id: orders, op: binomial, count: visits, prob: conversion}
  # The week's list price, and what customers paid on each day.
  - {id: price, op: uniform, low: 20, high: 30, size: [weeks, 1]}
  - {id: paid, op: normal, mean: price, std: 1.5, size: [weeks, days]}
outputs: [interest, visits, conversion, orders, price, paid]
