# A short run of the 2018 paper's recipe on CREMA-D: one emotion and one seed.
preset: paper-2018
corpora:
  - name: crema-d
    format: crema-d
    path: ../../shared/data/crema-d # or your clone of github.com/CheyneyComputerScience/CREMA-D
attributes: [anger]
seeds: 1
training: {epochs: 3}
