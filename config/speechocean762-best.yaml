# `best` on something other than emotion, with the corpus's own test speakers: the table in docs/benchmarks.md.
preset: best
corpora:
  - name: speechocean762
    path: ../../shared/data/speechocean762/ratings.csv # made from github.com/jimbozhang/speechocean762
    scale: [0, 10]
attributes: [accuracy, fluency, prosodic]
seeds: 3
methods: [best]
