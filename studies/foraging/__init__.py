"""The paper's foraging world, and the Q-learners that studies/reinforcement.py sets in it."""
