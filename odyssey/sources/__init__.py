"""The results of a search, whoever ran it: a store, another tuner's table, or an Optuna study."""
