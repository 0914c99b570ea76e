# QA labels against mean labels and regression on slider ratings of emotion: the table in docs/benchmarks.md.
corpora:
  - name: emodb
    path: ../../shared/data/emodb/ratings.csv # made from github.com/beausievers/supramodal_arousal
    scale: [0, 100]
attributes: [arousal, valence]
split: {folds: 5}
methods: [ranknet-qa, ranknet-avg, regression]
