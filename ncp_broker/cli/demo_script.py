"""The turns of the demo: each agent's task, simulated tool output and NCP calls."""

from typing import NamedTuple

DEMO_AGENTS = ("analyzer", "fixer", "reviewer")


class DemoStep(NamedTuple):
    """One call of an NCP tool."""

    tool: str
    arguments: dict[str, str]
    note_references: dict[str, str]  # by argument name, the label of an earlier note whose id is the value
    label: str = ""  # by which later steps refer to the note that this step writes


class DemoTurn(NamedTuple):
    """One turn of an agent."""

    agent: str
    task: str
    tool_output: str  # the files and command output that entered the agent's own context window
    steps: list[DemoStep]


def _build_note_step(label: str, content: str, source: str = "agent_inferred", **note_references: str) -> DemoStep:
    return DemoStep("ncp_write_memory", {"content": content, "src": source}, note_references, label)


def _build_whisper_step(target: str, whisper_type: str, payload: str, **note_references: str) -> DemoStep:
    return DemoStep("ncp_emit_whisper", {"target": target, "type": whisper_type, "payload": payload}, note_references)


def _build_summary_step(summary: str) -> DemoStep:
    return DemoStep("ncp_post_turn", {"result_summary": summary}, {})


_PAYMENT_CASES = [(method, tier) for method in ("card", "ach", "wire", "wallet") for tier in ("trial", "basic", "team")]
_CRASHING_CASE = ("ach", "trial")


def _format_billing_log() -> str:
    lines = ["$ tail -n 36 logs/billing.log"]
    for index, (method, tier) in enumerate(_PAYMENT_CASES * 3):
        has_crashed = (method, tier) == _CRASHING_CASE
        outcome = "TypeError: '<' not supported between NoneType and int" if has_crashed else "retried"
        lines.append(f"09:14:{index + 10} billing.retry payment={7310 + 7 * index} {method} {tier} {outcome}")
    return "\n".join(lines)


def _format_test_output(*failing_tests: str) -> str:
    names = [f"{test}[{method}-{tier}]" for test in ("test_retry", "test_gives_up") for method, tier in _PAYMENT_CASES]
    return "$ pytest -v\n" + "\n".join(
        f"tests/test_retry.py::{name} {'FAILED' if name in failing_tests else 'PASSED'}" for name in names
    )


def _format_retry_source(condition: str) -> str:
    return f"""$ cat billing/retry.py
MAX_ATTEMPTS = 3

def retry(payment, gateway):
    if {condition}:
        receipt = gateway.charge(payment.customer, payment.amount, method=payment.method)
        payment.record_attempt(receipt)
        return receipt
    payment.mark_failed("no attempts left")
    notify(payment.customer, template="payment_failed")
"""


_PAYMENTS_SOURCE = """$ cat billing/payments.py
def create_payment(customer, amount, method):
    if method == "ach" and customer.tier == "trial":
        return Payment(customer, amount, method, hold_days=5)
    return Payment(customer, amount, method, retry_count=0)

class Payment:
    def record_attempt(self, receipt):
        self.receipts.append(receipt)
        if self.retry_count is not None:
            self.retry_count += 1
"""

DEMO_TURNS = [
    DemoTurn(
        "analyzer",
        "find why a trial customer's payment retry crashes",
        _format_billing_log() + "\n" + _format_retry_source("payment.retry_count < MAX_ATTEMPTS"),
        [
            _build_note_step(
                "null", "retry_count is None when the method is ACH and the tier is trial.", "tool_result"
            ),
            _build_note_step(
                "crash", "A trial customer's retry crashes in billing/retry.py:4.", "tool_result", caused_by="null"
            ),
            _build_note_step("lint", "The linter's settings are in tools/lint.cfg.", "tool_result"),
            _build_whisper_step("fixer", "request", "Please fix the retry crash. The cause is in memory.", ref="crash"),
            _build_summary_step("Traced the crash to a retry_count of None."),
        ],
    ),
    DemoTurn(
        "fixer",
        "fix the crash when a trial customer retries",
        _format_retry_source("(payment.retry_count or 0) < MAX_ATTEMPTS") + _format_test_output(),
        [
            _build_note_step(
                "guard", "The fix for the trial retry crash: treat a retry_count of None as 0 in retry()."
            ),
            _build_whisper_step("reviewer", "request", "The crash is fixed with a guard. Please review.", ref="guard"),
            _build_summary_step("Guarded retry() against None. The tests pass."),
        ],
    ),
    DemoTurn(
        "reviewer",
        "review the fix for the trial retry crash",
        _format_retry_source("(payment.retry_count or 0) < MAX_ATTEMPTS")
        + _PAYMENTS_SOURCE
        + _format_test_output("test_gives_up[ach-trial]"),
        [
            _build_note_step(
                "forever", "record_attempt never raises a retry_count of None, so a guard retries for ever."
            ),
            _build_whisper_step(
                "fixer", "dissent", "The guard hides exhausted attempts. Set the count at creation.", ref="guard"
            ),
            _build_summary_step("Rejected the guard: it would charge trial customers without end."),
        ],
    ),
    DemoTurn(
        "fixer",
        "rework the fix for the trial retry crash",
        _PAYMENTS_SOURCE.replace("hold_days=5", "hold_days=5, retry_count=0") + _format_test_output(),
        [
            _build_note_step(
                "root",
                "The fix for the trial retry crash: create_payment sets retry_count to 0. The guard is gone.",
                supersedes="guard",
            ),
            _build_whisper_step("reviewer", "share", "You were right. It is fixed at the source now.", ref="root"),
            _build_summary_step("Moved the fix to create_payment."),
        ],
    ),
    DemoTurn(
        "reviewer",
        "review the new fix for the trial retry crash",
        _format_test_output(),
        [_build_summary_step("Approved: trial payments stop after three attempts.")],
    ),
]
