# A model of clean text, to filter a crawl with. Put the folder `trusted` beside this file, and run:
#   seqloom train --config crawl.yaml
name: fluent
source: trusted/
models: [kneser-ney]
tokenizer: word
test: none
normalize:
  lowercase: true
  digits: true
