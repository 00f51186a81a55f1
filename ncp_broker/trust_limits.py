"""Fixed values of a note's trust. They are in a module without imports, because the CLI needs them too."""

USER_VERIFIED_TRUST = 0.95
AGENT_INFERRED_TRUST = 0.6
MAX_EARNED_TRUST = 0.9  # evidence and reads cannot raise a note's trust above this
