# The demo: the five methods of the 2018 paper, and ridge, on a synthetic corpus that is generated in code.
# Its voices and raters are simulated, so the results say nothing about real speech.
study: demo
corpora:
  - name: synthetic
    format: synthetic
    synthetic: {speakers: 40, clips: 1000, raters: 5}
seeds: 3
