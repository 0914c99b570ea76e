# Parthasarathy, Lotfian and Busso (ICASSP 2017): RankNet, RankSVM and regression, from IEMOCAP to MSP-IMPROV.
# Copy this file, set both paths, and run `qapref run paper-2017.yaml`. docs/papers.md maps the paper to the results.
preset: paper-2017              # eGeMAPS, three methods, 10,000 fixed pairs, and RankNet at margins 0 to 3
corpora:
  - name: iemocap
    format: iemocap
    path: /path/to/IEMOCAP_full_release
    use: train
  - name: msp-improv
    format: msp-improv
    path: /path/to/MSP-IMPROV
    use: test
attributes: [arousal, valence, dominance]
seeds: 10
