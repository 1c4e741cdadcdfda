# The classic taggers in one table. Put the three files beside this one, and run:
#   seqloom train --config compare.yaml
source: train.conllu
dev: dev.conllu
test: test.conllu
models: [hmm, maxent, crf]
