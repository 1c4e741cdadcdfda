# A trigram model for a speech recogniser. Put dev.txt and lexicon.txt beside this file, and run:
#   seqloom train domain.txt --config speech.yaml --name domain
models: [kneser-ney]
tokenizer: whitespace
dev: dev.txt
test: none
vocabulary:
  words: lexicon.txt
kneser-ney:
  order: 3
