"""The layers that random_programs.py stacks. Each takes a Draw and an array of any shape.

A layer may ask too much of the shape, and raise UnsuitedError. Then it is left out.
"""

from importlib import import_module

from .kinds import CONTROL, EFFECTS, HEARD, KEEPING, RESHAPING, UnsuitedError, require

__all__ = ["CONTROL", "EFFECTS", "HEARD", "KEEPING", "RESHAPING", "UnsuitedError", "require"]

# Each adds its layers to the lists. Their order decides which layers a seed draws.
for module in ("products", "lookups", "moves", "windows", "control"):
    import_module(f".{module}", __name__)
