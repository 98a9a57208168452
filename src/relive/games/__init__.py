"""Environments with several agents, as one more source of experience.

A `TurnEnv` shows a game as a Gymnasium environment, so collectors, actors and checkpoints need
know nothing of agents. An `AgentSource` then joins each agent's turns into its own transitions.
"""
