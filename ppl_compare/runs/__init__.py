"""A comparison from start to finish, its result, and the folder that stores it."""
