# Word statistics of The Time Machine, with the file as one stream:
#   seqloom inspect timemachine.txt --config examples/timemachine-stream.yaml
tokenizer: whitespace
context: stream
normalize:
  letters_only: true
  lowercase: true
