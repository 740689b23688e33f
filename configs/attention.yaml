# Attention of each node over its neighbours, with random queries and keys, on a synthetic graph.
# Try your own: opreg run configs/attention.yaml --input graph=FILE.mtx
version: 1
seed: 2018
params: {heads: 4, width: 16}
inputs: {graph: graph.mtx}
steps:
  - {id: query, op: normal, size: [len(graph), heads, width]}
  - {id: key, op: normal, size: [len(graph), heads, width]}
  # One score for each edge and head. An edge's weight in the file is a prior.
  - id: score
    expr: sum(query[rows(graph)] * key[cols(graph)], axis=-1) / sqrt(width) + values(graph)[:, None]
  - {id: attention, op: segment_softmax, values: score, ptr: crows(graph)}
  # For comparison: the prior alone, and the attention to neighbours whose keys were dealt out at random.
  - {id: prior, op: softmax, x: graph}
  - {id: [dealt_key, dealt_from], op: shuffle, x: key, return_indices: true}
  - id: control
    op: segment_softmax
    values: sum(query[rows(graph)] * dealt_key[cols(graph)], axis=-1) / sqrt(width) + values(graph)[:, None]
    ptr: crows(graph)
outputs: [attention, prior, control, dealt_from]
