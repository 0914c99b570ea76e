# whisper-tiny frozen and fine-tuned, on one split by speaker: the table in docs/benchmarks.md.
corpora:
  - name: crema-d
    format: crema-d
    path: ../../shared/data/crema-d # or your clone of github.com/CheyneyComputerScience/CREMA-D
features: {encoder: openai/whisper-tiny, silence: true}
seeds: 1
training: {shared: true, hidden: 128, input_dropout: auto}
methods:
  - {name: frozen, loss: ranknet, labels: soft}
  - {name: tuned, loss: ranknet, labels: soft, model: fine-tune}
  - {name: both, average_of: [frozen, tuned]}
