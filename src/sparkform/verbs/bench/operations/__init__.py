"""Operations that measure. They leave their results in the run's report."""
