# A short run of the 2017 paper's recipe on CREMA-D: one emotion and one seed. The margins scale to vote shares.
preset: paper-2017
corpora:
  - name: crema-d
    format: crema-d
    path: ../../shared/data/crema-d # or your clone of github.com/CheyneyComputerScience/CREMA-D
attributes: [anger]
seeds: 1
