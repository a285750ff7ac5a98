"""Plots, the HTML page and the terminal table, drawn from results and never from a live fit."""
