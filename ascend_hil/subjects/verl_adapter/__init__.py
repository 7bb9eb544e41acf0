"""Where verl's releases differ. A feature is found by probing, and `subjects.features` judges its absence."""
