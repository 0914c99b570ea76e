# Every label rule for class votes, on CREMA-D: the table in docs/benchmarks.md.
corpora:
  - name: crema-d
    format: crema-d
    path: ../../shared/data/crema-d # or your clone of github.com/CheyneyComputerScience/CREMA-D
seeds: 2
methods:
  - {name: qa, loss: ranknet}
  - {name: mean, loss: ranknet, labels: {rule: mean}}
  - {name: soft, loss: ranknet, labels: {rule: soft}}
  - {name: plurality, loss: ranknet, labels: {rule: plurality}}
  - {name: relevance, loss: ranknet, labels: {rule: relevance}}
