# Scripted calls in four American Kokoro voices, and four with a synthetic Hindi accent.
name: calls-accent
task: calls
items: calls-bank
cast: accent
check:
  precision: auto
