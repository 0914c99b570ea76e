"""Training of learning-to-rank models and regression baselines. Solvers are imported only when needed."""
