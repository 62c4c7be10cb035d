"""Parquet in, SQL out."""
