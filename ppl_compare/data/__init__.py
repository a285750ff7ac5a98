"""Data sets, their encoding for the network, probe points, tables and the catalogue."""
