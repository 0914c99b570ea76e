# One change at a time from RankNet on IS13, on the folds of crema-d-best.yaml: the table in docs/benchmarks.md.
corpora:
  - name: crema-d
    format: crema-d
    path: ../../shared/data/crema-d # or your clone of github.com/CheyneyComputerScience/CREMA-D
split: {folds: 4}
seeds: 1
methods:
  - {name: soft, loss: ranknet, labels: soft}
  # Models
  - {name: rankmargin, loss: rankmargin, labels: soft}
  - regression
  - ridge
  - {name: shared, loss: ranknet, labels: soft, shared: true}
  # Feature sets
  - {name: egemaps, loss: ranknet, labels: soft, shared: true, features: egemaps, learning_rate: 1e-4}
  - {name: whisper-base, loss: ranknet, labels: soft, shared: true, features: {encoder: openai/whisper-base}}
