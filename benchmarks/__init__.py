"""Benchmarks that drive real sidecars and brokers. docs/benchmarks.md describes the method and holds the results.

`__main__.PARTS` maps each part's name to the function that measures it. That function takes a `RunContext`, starts
its processes in a `Harness`, and yields the items that `report` renders as Markdown.
"""
