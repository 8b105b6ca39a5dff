"""Steps, summaries and diagnostics of Markov chains."""
