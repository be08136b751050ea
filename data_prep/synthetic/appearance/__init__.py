"""Domain randomization: textures, backgrounds, materials, skin, lighting, clothing and bodies.

A function with `wild` in its name is the wild task's more varied counterpart of the function without it. The general
task is a benchmark, so the values and the order of its random draws must not change.
"""
