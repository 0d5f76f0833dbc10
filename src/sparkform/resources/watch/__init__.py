"""The program that looks at every unit, from a timer."""
