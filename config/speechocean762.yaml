# QA labels against mean labels and regression on five experts' graded ratings: the table in docs/benchmarks.md.
corpora:
  - name: speechocean762
    path: ../../shared/data/speechocean762/ratings.csv # made from github.com/jimbozhang/speechocean762
    scale: [0, 10]
attributes: [accuracy, fluency, prosodic]
methods: [ranknet-qa, ranknet-avg, regression]
