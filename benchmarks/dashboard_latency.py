"""The `dashboard` part: rendering latency in Chromium, on the populated stores.

Each duration ends in the page, after the first frame that shows the expected content.
"""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from playwright.sync_api import Browser, Page

from benchmarks import browser, populated_store
from benchmarks.harness import Harness
from benchmarks.populated_store import CHAT_NAMES
from benchmarks.report import Goal, ReportItem, Table, format_ms
from benchmarks.run_context import RunContext
from ncp_broker.cli.stdio_client import StdioClient

_PAGE_LOAD_LABEL = "The page itself"
_PAGE_LOAD_COUNT = 5
_WHISPER_COUNT = 30
_MAX_PAGE_LOAD_MS = 1000
_MAX_WHISPER_LATENCY_MS = 100

_INITIAL_VIEW = "Team"
_CONTENT_SELECTORS_BY_VIEW = {
    "Conversations": ".message",
    "Memory": ".notes li",
    "Work": "main .page h2",
    "Cost": "main .page h2",
    "Storage": "main .page h2",
    "Agents": "main .page h2",
    _INITIAL_VIEW: ".box",
}
_VIEWS_BY_SEARCH_LABEL = {"A search of the notes": "Memory", "A search of the mail": "Conversations"}
_INTERACTION_LABELS = [*_CONTENT_SELECTORS_BY_VIEW, *_VIEWS_BY_SEARCH_LABEL]
_SEARCH_QUERIES = ("return value", "file", "string")

# Sets `window.paintedAt` to a promise of the time after the first frame in which `condition` is true.
_OBSERVE_PAINT_FUNCTION = """(condition) => {
    window.paintedAt = new Promise((resolve) => {
        const checkFrame = () =>
            condition() ? setTimeout(() => resolve(Date.now())) : requestAnimationFrame(checkFrame);
        requestAnimationFrame(checkFrame);
    });
}"""


class _WarmResult(NamedTuple):
    durations_ms: dict[str, float]  # Of the page load and each interaction, by label.
    whisper_latencies_ms: list[float]
    hidden_update_count: int


def measure_dashboard_latency(run: RunContext) -> Iterator[ReportItem]:
    """Time the page load, each view and each search. The goals are judged on the large store."""
    with browser.launch_chromium() as chromium:
        with run.open_populated_store(populated_store.SMALL_NOTE_COUNT) as harness:
            small_result = _measure_warm_dashboard(chromium, harness)
        with run.open_populated_store(run.large_size) as harness:
            large_result = _measure_warm_dashboard(chromium, harness)
            cold_durations_ms = _measure_cold_dashboard(chromium, harness)
    yield from _evaluate_goals(large_result, run.large_size)
    columns = [small_result.durations_ms, large_result.durations_ms, cold_durations_ms]
    rows = [[label, *(format_ms(column[label]) for column in columns)] for label in small_result.durations_ms]
    yield Table(populated_store.build_table_headers(run.large_size), rows)


def _evaluate_goals(result: _WarmResult, note_count: int) -> Iterator[Goal]:
    page_load_ms = result.durations_ms[_PAGE_LOAD_LABEL]
    yield Goal(
        f"The page is drawn, with {len(CHAT_NAMES)} chats and {note_count:,} notes",
        f"{_MAX_PAGE_LOAD_MS / 1000:g} s",
        format_ms(page_load_ms),
        is_met=page_load_ms <= _MAX_PAGE_LOAD_MS,
    )
    whisper_ms = statistics.median(result.whisper_latencies_ms)
    yield Goal(
        "A whisper is on screen",
        f"{_MAX_WHISPER_LATENCY_MS} ms",
        f"{format_ms(whisper_ms)}; the slowest {format_ms(max(result.whisper_latencies_ms))}",
        is_met=whisper_ms <= _MAX_WHISPER_LATENCY_MS,
    )
    yield Goal(
        "Changes and layouts in a hidden tab",
        "none",
        f"{result.hidden_update_count} over {_WHISPER_COUNT} whispers",
        is_met=result.hidden_update_count == 0,
    )


def _measure_warm_dashboard(chromium: Browser, harness: Harness) -> _WarmResult:
    chats = populated_store.start_chats(harness)
    page_load_ms = statistics.median(_measure_page_load_ms(chromium, harness) for _ in range(_PAGE_LOAD_COUNT))
    with _open_dashboard(chromium, harness) as page:
        whisper_latencies_ms = [_measure_whisper_ms(page, chats, index) for index in range(_WHISPER_COUNT)]
        hidden_update_count = _count_updates_while_hidden(page, chats)
        durations_ms = {_PAGE_LOAD_LABEL: page_load_ms} | _measure_interaction_medians_ms(page)
    return _WarmResult(durations_ms, whisper_latencies_ms, hidden_update_count)


def _measure_cold_dashboard(chromium: Browser, harness: Harness) -> dict[str, float]:
    """Time each interaction as the first one on a broker that `ncp dashboard` has just started."""
    harness.stop_broker()
    page_load_ms = _measure_page_load_ms(chromium, harness)
    durations_ms = {_PAGE_LOAD_LABEL: page_load_ms, _INITIAL_VIEW: page_load_ms}
    for label in _INTERACTION_LABELS:
        if label != _INITIAL_VIEW:
            harness.stop_broker()
            with _open_dashboard(chromium, harness) as page:
                durations_ms[label] = _measure_interaction_ms(page, label, _SEARCH_QUERIES[0])
    return durations_ms


@contextlib.contextmanager
def _open_dashboard(chromium: Browser, harness: Harness) -> Iterator[Page]:
    """Open the dashboard with an empty browser cache, and wait until it shows every chat."""
    with chromium.new_context(viewport={"width": 1920, "height": 1080}) as context:
        context.add_init_script(_build_paint_script(f"document.querySelectorAll('.box').length >= {len(CHAT_NAMES)}"))
        page = context.new_page()
        page.goto(harness.run_cli("dashboard", "--no-open").decode().strip())
        page.evaluate("window.paintedAt")
        yield page


def _build_paint_script(condition: str) -> str:
    return f"({_OBSERVE_PAINT_FUNCTION})(() => {condition})"


def _measure_paint_ms(page: Page, condition: str, action: Callable[[], object]) -> float:
    """Return the time from the start of `action` until the JavaScript expression `condition` is true on screen."""
    page.evaluate(_build_paint_script(condition))
    started_at_ms = time.time() * 1000  # The wall clock, because it is compared with the page's `Date.now()`.
    action()
    return float(page.evaluate("window.paintedAt") - started_at_ms)


def _measure_page_load_ms(chromium: Browser, harness: Harness) -> float:
    with _open_dashboard(chromium, harness) as page:
        return float(page.evaluate("async () => (await window.paintedAt) - performance.timeOrigin"))


def _send_whisper(chats: Sequence[StdioClient], sender_index: int, text: str) -> None:
    chats[sender_index].call_tool("ncp_emit_whisper", target=CHAT_NAMES[sender_index - 1], payload=text)


def _measure_whisper_ms(page: Page, chats: Sequence[StdioClient], sender_index: int) -> float:
    text = f"Word number {sender_index}."
    condition = f"document.querySelector('.feed').textContent.includes('{text}')"
    time.sleep(0.2)
    return _measure_paint_ms(page, condition, lambda: _send_whisper(chats, sender_index, text))


def _count_updates_while_hidden(page: Page, chats: Sequence[StdioClient]) -> int:
    """Return the number of layouts and DOM mutations that whispers cause in a hidden page."""
    devtools_session = page.context.new_cdp_session(page)
    devtools_session.send("Performance.enable")

    def get_layout_count() -> int:
        metrics = devtools_session.send("Performance.getMetrics")["metrics"]
        return next(int(metric["value"]) for metric in metrics if metric["name"] == "LayoutCount")

    page.locator(".dot").first.wait_for(state="detached")  # The animations of earlier whispers have ended.
    page.evaluate(browser.SET_HIDDEN_SCRIPT, arg=True)
    page.evaluate(browser.COUNT_MUTATIONS_SCRIPT)
    initial_layout_count = get_layout_count()
    for sender_index in range(_WHISPER_COUNT):
        _send_whisper(chats, sender_index, "Nobody is looking.")
        time.sleep(0.1)
    update_count = get_layout_count() - initial_layout_count + int(page.evaluate("window.changes"))
    page.evaluate(browser.SET_HIDDEN_SCRIPT, arg=False)
    return update_count


def _measure_interaction_medians_ms(page: Page) -> dict[str, float]:
    durations_ms: dict[str, list[float]] = {label: [] for label in _INTERACTION_LABELS}
    for query in _SEARCH_QUERIES:
        for label in _INTERACTION_LABELS:
            durations_ms[label].append(_measure_interaction_ms(page, label, query))
    return {label: statistics.median(samples) for label, samples in durations_ms.items()}


def _measure_interaction_ms(page: Page, label: str, query: str) -> float:
    if label in _VIEWS_BY_SEARCH_LABEL:
        return _measure_search_ms(page, _VIEWS_BY_SEARCH_LABEL[label], query)
    return _navigate_to_view(page, label)


def _navigate_to_view(page: Page, view: str) -> float:
    """Click the link to `view`, and return the milliseconds until its content is on screen."""
    link = f"document.querySelector('nav a[href*={view.lower()}]')"
    content = f"document.querySelector('{_CONTENT_SELECTORS_BY_VIEW[view]}')"
    condition = f"{link}.ariaCurrent && {content} && !document.querySelector('.loading')"
    return _measure_paint_ms(page, condition, lambda: page.evaluate(f"{link}.click()"))


def _measure_search_ms(page: Page, view: str, query: str) -> float:
    """Return the time from entering `query` in `view` until the first result has changed."""
    _navigate_to_view(page, view)
    first_result = f"document.querySelector('{_CONTENT_SELECTORS_BY_VIEW[view]}')?.textContent"
    page.evaluate(f"window.previousResult = {first_result}")
    condition = f"({first_result} ?? previousResult) !== previousResult"
    duration_ms = _measure_paint_ms(page, condition, lambda: page.get_by_role("searchbox").fill(query))
    _navigate_to_view(page, _INITIAL_VIEW)
    return duration_ms
