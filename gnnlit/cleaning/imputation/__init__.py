"""Prediction of numeric, date and categorical attributes, for imputation and outlier detection."""
