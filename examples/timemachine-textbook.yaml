# The character GRU of Dive into Deep Learning (Zhang, Lipton, Li and Smola), which learns the first 10,000
# characters of The Time Machine by heart:
#   seqloom train timemachine.txt --config examples/timemachine-textbook.yaml
models: [gru]
tokenizer: char
context: stream
dev: none
test: none
normalize:
  letters_only: true
  lowercase: true
gru:
  train_tokens: 10000
  hidden: 256
  reset: before
  tied: false
  dropout: 0
  weight_dropout: 0
  steps: 35
  batch_tokens: 1120 # 32 lanes
  epochs: 500
  optimizer: sgd
  schedule: constant
  learning_rate: 1
  weight_decay: 0
  clip: 1
  average: false
