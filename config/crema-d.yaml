# The five methods of the 2018 paper, and ridge, on CREMA-D's voice-only votes for six emotions.
corpora:
  - name: crema-d
    format: crema-d
    path: ../../shared/data/crema-d # or your clone of github.com/CheyneyComputerScience/CREMA-D
seeds: 3
