"""A model with its recipe: text in, answers out. Also the saved format, and scoring against gold."""
