"""Measuring an output against ground truth."""
