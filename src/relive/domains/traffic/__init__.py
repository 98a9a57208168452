"""Traffic-signal control on SUMO networks."""
