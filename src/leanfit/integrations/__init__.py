"""Recipes inside Lightning and Hugging Face's Trainer."""
