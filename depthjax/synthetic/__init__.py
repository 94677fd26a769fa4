"""Renders depth of procedural people, rooms and sensors, in NumPy.

Lengths are in meters and angles in radians. The x axis points right, y up and z away from the
camera. Points are row vectors, so a matrix is applied as `points @ matrix`.

Stored data sets and calibrations depend on the order of the random draws in this package.
"""
