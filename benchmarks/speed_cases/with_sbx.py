import sbx

from speed_cases import with_sb3

COMPILING = 2  # thousands of steps, within which JAX has compiled everything


def train(case, variant, job):
    """As for relive, compiling counts as start-up."""
    taken, seconds, score = with_sb3.train(case, variant, job, sbx)
    return taken - 1_000 * COMPILING, seconds - job.times[COMPILING - 1], score
