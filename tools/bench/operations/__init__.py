"""One module for each benchmarked operation; problem.py says what it provides."""
