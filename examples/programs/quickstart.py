"""Two agents share a fact and a message. Run `python quickstart.py` in any project directory."""

from ncp_sidecar.client import Client

with Client("scout", pipeline_id="quickstart") as scout, Client("builder", pipeline_id="quickstart") as builder:
    scout.write_memory("The staging database listens on port 5433.", layer="semantic", src="tool_result")
    scout.emit_whisper("builder", "Staging is free until noon.")

    # Put this text in the model's prompt. It never exceeds 840 tokens, regardless of the size of the store.
    print(builder.get_context("connect to the staging database")["context"])
