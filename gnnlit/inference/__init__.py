"""Inference with a trained run: prediction, scoring, explanation, evaluation and export."""
