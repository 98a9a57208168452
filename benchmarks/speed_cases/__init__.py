"""The cases of `speed.py`: RL Zoo's settings, spelt for each library.

Each library's `train(case, variant, job)` returns the steps taken, the seconds of training and a
function that scores the final weights. It reports to `job.observe` about every 1,000 steps.
"""
