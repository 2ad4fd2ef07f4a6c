"""The regularisers. Each is a small class in a file of its own; smc.py is the one that users lift."""
