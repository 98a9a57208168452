"""A trained policy in use: acting, evaluating and recording."""
