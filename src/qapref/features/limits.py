"""Size limits that decide how a fold's features are held. Job planning imports them, so this imports no numpy."""

MAX_SUBSPACE_CLIPS = 2048  # the largest train set for which a `TrainingSubspace` is used
MAX_UNSAVED_MATRIX_MB = 100  # with a subspace, a smaller matrix is not saved: the few jobs that need it read the store
