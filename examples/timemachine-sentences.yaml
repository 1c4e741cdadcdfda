# Word statistics of The Time Machine, a sentence per line:
#   seqloom inspect timemachine.txt --config examples/timemachine-sentences.yaml
tokenizer: whitespace
context: sentence
normalize:
  letters_only: true
  lowercase: true
