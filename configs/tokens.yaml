# Sampling text from a synthetic bigram model. Try: opreg run configs/tokens.yaml --set temperature=0.5
version: 1
seed: 1948
params: {requests: 4096, vocabulary: 512, length: 32, temperature: 0.8, top_k: 50, top_p: 0.95}
steps:
  # Token frequencies follow Zipf's law, in a random order. Row i holds the logits of what follows token i.
  - {id: rank, op: permutation, n: vocabulary}
  - {id: unigram, expr: -log1p(rank)}
  - {id: bigram, op: normal, mean: unigram, std: 1.5, size: [vocabulary, vocabulary]}
  - {id: prompt, op: multinomial, logits: unigram, size: requests}
  - id: position
    loop: length
    state:
      last: prompt[:, 0]
    steps:
      - id: token
        op: sample_logits
        logits: bigram[last]
        temperature: temperature
        top_k: top_k
        top_p: top_p
    next: {last: token}
    record: {text: token}
  # A relaxed sample of one more token, as a model in training would take it.
  - id: relaxed
    op: gumbel_softmax
    logits: bigram[last]
    temperature: temperature
  - id: confidence
    expr: max(relaxed, axis=-1)
outputs: [prompt, text, confidence]
