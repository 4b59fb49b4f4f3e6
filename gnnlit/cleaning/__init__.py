"""Error detection, imputation and review decisions."""
