"""Three agents fix a bug, and the note that led to the fix gains trust. Run it, then `ncp calibrate --feedback`."""

from concurrent.futures import ThreadPoolExecutor

from ncp_sidecar.client import Client

PIPELINE_ID = "bug-fix"


def analyze_crash(client: Client) -> None:
    """Store the cause of the crash as a note."""
    client.write_memory(
        "The retry crash: retryCount is null when the method is ACH and the tier is trial.", src="tool_result"
    )
    client.post_turn("Found the cause of the retry crash.")


def fix_crash(client: Client) -> None:
    """Retrieve the cause, record a decision, ask for its review, and record the outcome."""
    context = client.get_context("fix the crash when a trial customer retries")
    print(context["context"], end="\n\n")
    decision_id = client.record_decision(
        "Treat a null retryCount as 0",
        "A trial customer has never been charged, so no attempt was made.",
        alternatives=["Backfill the column"],
        caused_by=context["chunk_ids"][0],
    )
    (ask,) = client.ask("reviewer", "Is it safe to treat a null retryCount as 0?", kind="review", ref=decision_id)
    print("The reviewer says:", ask["answer"])
    is_successful = ask["verdict"] == "approved"
    client.record_outcome(is_successful, [decision_id], note="The retry test passes.")


def review_decision(client: Client) -> None:
    """Wait for an ask, fetch the decision that it refers to, and approve it."""
    (ask,) = client.inbox(wait_seconds=30)
    (decision,) = client.fetch(id=ask["ref"])
    client.reply(ask["id"], f"Yes. I read {decision['written_by']}'s reasons, and they hold.", verdict="approved")


with (
    Client("analyzer", pipeline_id=PIPELINE_ID) as analyzer,
    Client("fixer", pipeline_id=PIPELINE_ID) as fixer,
    Client("reviewer", pipeline_id=PIPELINE_ID) as reviewer,
    ThreadPoolExecutor() as pool,
):
    analyze_crash(analyzer)
    reviewer.peers()  # A chat can receive asks only after its first call.
    review_future = pool.submit(review_decision, reviewer)
    fix_crash(fixer)
    review_future.result()
