# whisper-base frozen and fine-tuned, on the corpus's own test speakers: the table in docs/benchmarks.md.
corpora:
  - name: speechocean762
    path: ../../shared/data/speechocean762/ratings.csv # made from github.com/jimbozhang/speechocean762
    scale: [0, 10]
attributes: [accuracy, fluency, prosodic]
features: {encoder: openai/whisper-base}
seeds: 1
training: {shared: true, hidden: 128, input_dropout: auto}
methods:
  - {name: frozen, loss: ranknet, labels: soft}
  - {name: frozen-silence, loss: ranknet, labels: soft, features: {encoder: openai/whisper-base, silence: true}}
  - {name: recurrent, loss: ranknet, labels: soft, model: recurrent, hidden: 64, features: {encoder: openai/whisper-base, silence: true}}
  - {name: tuned, loss: ranknet, labels: soft, model: fine-tune}
  - {name: whole, loss: ranknet, labels: soft, model: fine-tune, tuned_layers: all, learning_rate: 5e-4}
  - {name: both, average_of: [frozen-silence, tuned]}
