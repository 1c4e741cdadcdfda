# One large GRU on the Penn Treebank, for a GPU. It aims at a test perplexity of 67, but has not been run or tuned.
#   seqloom train ptb.train.txt --dev ptb.valid.txt --test ptb.test.txt --config examples/ptb-gpu.yaml
models: [gru]
context: stream
gru:
  hidden: 650
  layers: 2
  dropout: 0.5
  weight_dropout: 0.5
  steps: 70
  batch_tokens: 2240
  learning_rate: 0.003
  weight_decay: 0.1
  epochs: 150
  patience: 150
