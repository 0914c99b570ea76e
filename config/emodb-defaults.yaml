# The default step size and budget against those of the 2018 recipe, on a small corpus: the table in docs/benchmarks.md.
corpora:
  - name: emodb
    path: ../../shared/data/emodb/ratings.csv
    scale: [0, 100]
    threshold: 16.67
attributes: [arousal, valence]
split: {folds: 5}
seeds: 3
methods:
  - {name: ranknet-egemaps, loss: ranknet, features: egemaps}
  - {name: ranknet-egemaps-fixed, loss: ranknet, features: egemaps, training: &fixed {learning_rate: 1e-4, epochs: 100, patience: 10}}
  - {name: regression-egemaps, loss: ccc, features: egemaps}
  - {name: regression-egemaps-fixed, loss: ccc, features: egemaps, training: *fixed}
  - {name: ranknet-is13, loss: ranknet}
  - {name: ranknet-is13-fixed, loss: ranknet, training: *fixed}
  - {name: regression-is13, loss: ccc}
  - {name: regression-is13-fixed, loss: ccc, training: *fixed}
