# Scripted calls in 25 Kokoro speakers, each at the simulated ages young and elderly.
# Use --items for your own calls, or for another shipped agent's: clinic or jobs.
name: calls
task: calls
items: calls-bank
cast: callers
check:
  precision: auto
