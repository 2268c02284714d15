"""Whether a rewritten or compiled model computes what the original does, and what is at fault.

reference.py gives the right answer for the inputs that inputs.py and samples.py make up. error.py
measures how far a result is from it, tolerances.py says how far it may be, and bisection.py finds
the rewrite or layer at fault. The rest tells a wrong rewrite from one that only rounds differently.
"""
