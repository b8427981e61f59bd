"""Moonkiln under the names of other libraries, with a module for each. Importing one patches nothing."""
