"""Log-linear models over sparse features: what `maxent` and `crf` share."""
