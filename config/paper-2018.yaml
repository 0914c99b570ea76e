# Parthasarathy and Busso (Interspeech 2018): QA labels, mean labels and regression on MSP-Podcast.
# Copy this file, set the path, and run `qapref run paper-2018.yaml`. docs/papers.md maps the paper to the results.
preset: paper-2018              # IS13 features, five methods, 200,000 random pairs an epoch
corpora:
  - name: msp-podcast
    format: msp-podcast
    path: /path/to/MSP-Podcast  # the root folder; its own partitions are used
attributes: [arousal, valence, dominance]
seeds: 10

# The paper's sampler is slow. This one has the same objective and is far faster; the report says which was used.
# training: {sampling: blocks}
