# Qualitative agreement on traces: long synthetic recordings, which simulated raters follow with sliders.
# The voices and the raters are simulated, so the results say nothing about real speech.
corpora:
  - name: synthetic-traces
    format: synthetic
    synthetic: {speakers: 40, recordings: 40, seconds: 62, raters: 6}
    bin: 2          # seconds; each bin becomes a clip
    lag: 2          # the raters trail the sound by 1 to 3 seconds
    threshold: 0.1  # on a slider from -1 to 1
seeds: 3
methods:
  - {name: ranknet-qa, loss: ranknet, labels: {rule: qa}}     # the consensus matrix of each recording
  - {name: ranknet-avg, loss: ranknet, labels: {rule: mean}}  # the averaged trace
  - {name: regression, loss: ccc}
