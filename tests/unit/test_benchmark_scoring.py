"""The benchmarks' workloads, baselines, scoring and report."""

import pytest

from benchmarks import report
from benchmarks.baselines import BASELINE_FACTORIES, Fts5Search, NoMemory, RollingSummary, TranscriptReplay
from benchmarks.measurement import TOKEN_BUDGET, count_tokens
from benchmarks.memory_backends import Context
from benchmarks.report import Goal, Measurement
from benchmarks.retrieval_data import LabeledQuery, LabeledStore
from benchmarks.workload_scoring import build_transcripts, run_workload
from benchmarks.workloads import LONG_STORY_TURN_COUNT, build_corrections, build_handoff, build_story, build_workloads

WORKLOADS = build_workloads()
FILLER_LINES = ["A line that some tool has printed. " * repeat_count for repeat_count in range(1, 9)]


def score_backend(backend, turns):
    return run_workload(backend, turns, build_transcripts(turns, FILLER_LINES))


@pytest.mark.parametrize("workload_name", WORKLOADS)
def test_turns_refer_only_to_earlier_notes_and_tasks_do_not_contain_their_facts(workload_name):
    turns = WORKLOADS[workload_name]
    written_texts = set()
    for turn in turns:
        assert {*turn.required_facts, *turn.outdated_facts} <= written_texts
        if turn.superseded_note:
            assert turn.superseded_note in written_texts
        assert not any(fact in turn.task for fact in turn.required_facts)
        written_texts |= {turn.note, *turn.handoff.values()}
    assert any(turn.required_facts for turn in turns)


@pytest.mark.parametrize(
    ("story_name", "turn_count", "agent_count"),
    [
        ("Coding", 40, 4),
        ("Research", 36, 6),
        ("Coding", LONG_STORY_TURN_COUNT, 4),
        ("Research", LONG_STORY_TURN_COUNT, 6),
    ],
)
def test_every_turn_of_story_writes_distinct_note(story_name, turn_count, agent_count):
    turns = WORKLOADS[f"{story_name}, {turn_count} turns"]

    assert len(turns) == turn_count
    assert len({turn.note for turn in turns}) == turn_count
    assert len({turn.agent for turn in turns}) == agent_count


def test_transcript_has_about_1000_tokens():
    for transcript in build_transcripts(build_story("coding"), FILLER_LINES):
        assert 900 < count_tokens(transcript) < 1100


def test_no_memory_uses_few_tokens_and_recalls_nothing():
    score = score_backend(NoMemory(), build_story("coding"))

    assert score.recall == 0
    assert score.compute_mean_tokens() < 20


def test_replay_uses_many_tokens_and_recalls_everything():
    score = score_backend(TranscriptReplay(), build_story("coding"))

    assert score.recall == 1
    assert score.compute_mean_tokens() > 35_000


@pytest.mark.parametrize("backend_class", [RollingSummary, Fts5Search])
def test_budgeted_baseline_fills_token_budget_without_exceeding_it(backend_class):
    score = score_backend(backend_class(), build_story("coding"))

    assert TOKEN_BUDGET - 100 < max(score.token_counts) <= TOKEN_BUDGET


def test_outdated_fact_counts_only_when_context_contains_it():
    marked_turns = build_corrections(are_marked=True)
    unmarked_turns = build_corrections(are_marked=False)

    assert all(score_backend(TranscriptReplay(), marked_turns).outdated_hits)
    assert not any(score_backend(Fts5Search(), marked_turns).outdated_hits)
    assert any(score_backend(Fts5Search(), unmarked_turns).outdated_hits)


@pytest.mark.parametrize("label", BASELINE_FACTORIES)
def test_every_baseline_is_scored_on_all_required_facts(label):
    turns = build_handoff()

    score = score_backend(BASELINE_FACTORIES[label](), turns)

    assert len(score.fact_hits) == sum(len(turn.required_facts) for turn in turns)


@pytest.mark.parametrize(("note_indexes", "expected_recall"), [([0], 0), ([1], 1), ([2], 1), ([0, 1], 0.5)])
def test_note_is_recalled_only_if_it_equals_context_line(note_indexes, expected_recall):
    query = LabeledQuery(text="weather", needed=note_indexes)
    store = LabeledStore(notes=["Yes.", "It rained all day.", "2. A list goes on."], queries=[query])
    context = Context.from_text("chunk:a\n  Yes. It did.\n1. It rained all day.\n  2. A list goes on.")

    assert store.compute_recall(query, context.lines) == expected_recall


def test_part_replaces_only_its_own_tables_and_goals():
    page = "Prose.\n" + "".join(f"<!-- {name} -->\n<!-- end -->\n" for name in ("goals", "writes", "reads"))
    write_results = [Goal("Speed", "5", "6", is_met=True), Measurement("A write", "1 ms")]
    read_results = [Goal("Size", "5", "4", is_met=True), Measurement("A read", "2 ms")]
    page = report.replace_part_results(page, "writes", write_results)
    page = report.replace_part_results(page, "reads", read_results)

    new_write_results = [Goal("Speed", "5", "3", is_met=False), Measurement("A write", "9 ms")]
    updated_page = report.replace_part_results(page, "writes", new_write_results)

    assert updated_page != page
    assert updated_page == page.replace("| 6 | met |", "| 3 | **missed** |").replace("1 ms", "9 ms")
