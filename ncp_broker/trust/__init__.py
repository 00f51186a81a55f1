"""Trust in notes and authors: evidence, calibration, drift, outcomes and memos."""
