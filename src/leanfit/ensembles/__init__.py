"""Resampling plans, combiners, tuning and the ledger."""
