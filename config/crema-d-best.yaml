# `best` against the 2018 paper's RankNet on CREMA-D, with every speaker tested once.
preset: best
corpora:
  - name: crema-d
    format: crema-d
    path: ../../shared/data/crema-d # or your clone of github.com/CheyneyComputerScience/CREMA-D
split: {folds: 4}
seeds: 3
methods: [best, ranknet-qa] # without this line, all five methods of the paper stand beside it
