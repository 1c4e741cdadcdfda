# Drop labelled files into the folder `corpus` beside this file, and run: seqloom up nightly.yaml
name: tagger
source: corpus/
models: [hmm, crf]
schedule: { cron: "0 3 * * *", timezone: UTC }
keep: 10
