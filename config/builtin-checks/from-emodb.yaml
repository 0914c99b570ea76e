# builtin's recipe on EmoDB alone, tested on CREMA-D's placed votes: the table in docs/benchmarks.md.
corpora:
  - name: emodb
    path: ../../../shared/data/emodb/ratings.csv # made from github.com/beausievers/supramodal_arousal
    scale: [0, 100]
    use: train
  - name: crema-d
    format: crema-d
    use: test
    path: ../../../shared/data/crema-d # or your clone of github.com/CheyneyComputerScience/CREMA-D
    place: # where each class is usually drawn in the plane of arousal and valence
      arousal: {anger: 0.8, disgust: 0.2, fear: 0.6, happiness: 0.6, neutral: -0.2, sadness: -0.6}
      valence: {anger: -0.7, disgust: -0.6, fear: -0.5, happiness: 0.8, neutral: 0, sadness: -0.6}
attributes: [arousal, valence]
features: {encoder: openai/whisper-small, revision: 973afd24965f72e36ca33b3055d56a652f456b4d, layers: 8, halve_after: 2, silence: true, precision: auto}
seeds: 1
training: {shared: true, hidden: 128, input_dropout: auto, learning_rate: 2e-4, altered_copies: 1}
methods:
  - {name: network, loss: ranknet, labels: soft}
