"""Multi-agent workloads, as lists of turns. The texts are in stories/, where a model labeled what each task needs."""

import functools
import itertools
import random
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ncp_sidecar.jsonrpc import JsonObject

LONG_STORY_TURN_COUNT = 400

_STORIES_DIRECTORY = Path(__file__).parent / "stories"
_CODING_AGENTS = ("planner", "builder", "tester", "reviewer")
_FILLER_TURNS_AFTER_NEEDLES = 150
_FILLER_TURNS_AFTER_DEAD_ENDS = 60
_FILLER_TURNS_AFTER_CORRECTIONS = 15
_FILLER_TURNS_BEFORE_GOAL_TASK = 5
_TURNS_AFTER_TAKEOVER = 10


@dataclass(frozen=True)
class Turn:
    """One step of a workload: `agent` reads the context for `task`, and then writes a note or a handoff."""

    agent: str
    task: str
    note: str = ""
    required_facts: tuple[str, ...] = ()  # Texts that the context must contain.
    outdated_facts: tuple[str, ...] = ()  # Texts that the context must not contain.
    superseded_note: str = ""  # The text of the note that `note` corrects.
    handoff: dict[str, str] = field(default_factory=dict)  # The arguments of `ncp_handoff`.
    is_takeover: bool = False  # Whether the agent starts by opening the latest handoff.


class _FollowUpTask(NamedTuple):
    text: str
    required_facts: tuple[str, ...]


def build_workloads() -> dict[str, list[Turn]]:
    """Return every workload by its label in the report."""
    return {
        "Coding, 40 turns": build_story("coding"),
        "Research, 36 turns": build_story("research"),
        "Migration, 40 turns": build_story("migration"),
        f"Coding, {LONG_STORY_TURN_COUNT} turns": _build_long_story("coding"),
        f"Research, {LONG_STORY_TURN_COUNT} turns": _build_long_story("research"),
        "Needles": _build_delayed_recall("planted", "needles", _FILLER_TURNS_AFTER_NEEDLES),
        "Far needles": _build_delayed_recall("far_needles", "needles", _FILLER_TURNS_AFTER_NEEDLES),
        "Dead ends": _build_delayed_recall("planted", "dead_ends", _FILLER_TURNS_AFTER_DEAD_ENDS),
        "Corrections": build_corrections(are_marked=True),
        "Unmarked corrections": build_corrections(are_marked=False),
        "A changing goal": _build_changing_goal(),
        "40 workers, one reader": _build_worker_reports(),
        "A handoff": build_handoff(),
        # These two measure the ranking on text that it was not tuned on, so never tune on them.
        "Held out: 40 turns": build_story("held_out"),
        "Held out: needles": _build_delayed_recall("held_out_needles", "needles", _FILLER_TURNS_AFTER_NEEDLES),
    }


def build_story(story_name: str) -> list[Turn]:
    """Return the turns of stories/`story_name`.toml, assigned to its agents round-robin."""
    story = _load_story_file(story_name)
    entries_by_name = story["turns"]
    turns = []
    for agent, entry in zip(itertools.cycle(story["agents"]), entries_by_name.values()):
        required_facts = tuple(entries_by_name[name]["note"] for name in entry.get("needs", ()))
        turns.append(Turn(agent, entry["task"], entry["note"], required_facts))
    return turns


def build_corrections(*, are_marked: bool) -> list[Turn]:
    """Return turns that revise facts and then ask for them. A marked correction names the note that it supersedes."""
    cases = _load_story_file("planted")["corrections"]
    filler_turns = _generate_filler_turns()
    turns = []
    for revision in range(max(len(case["forms"]) for case in cases)):
        for case in cases:
            versions = case["forms"]
            if revision < len(versions):
                superseded_note = versions[revision - 1] if are_marked and revision > 0 else ""
                turns.append(_build_writing_turn(versions[revision], superseded_note))
        turns += itertools.islice(filler_turns, _FILLER_TURNS_AFTER_CORRECTIONS)
    for agent, case in zip(itertools.cycle(_CODING_AGENTS), cases):
        *earlier_versions, final_version = case["forms"]
        outdated_facts = tuple(version for version in earlier_versions if version != final_version)
        turns.append(Turn(agent, case["task"], required_facts=(final_version,), outdated_facts=outdated_facts))
    return turns


def build_handoff() -> list[Turn]:
    """Return the coding story with one agent working on its start, and another taking over through a handoff."""
    scenario = _load_story_file("handoff")
    entries_by_name = _load_story_file("coding")["turns"]
    story_turns = build_story("coding")
    handoff_index = list(entries_by_name).index(scenario["after"]) + 1
    required_notes = [entries_by_name[name]["note"] for name in scenario["needs"]]
    required_facts = (*scenario["handoff"].values(), *required_notes)
    return [
        *(replace(turn, agent="claude", required_facts=()) for turn in story_turns[:handoff_index]),
        Turn("claude", "Hand the work on", handoff=scenario["handoff"]),
        Turn("codex", scenario["task"], required_facts=required_facts, is_takeover=True),
        *(replace(turn, agent="codex") for turn in story_turns[handoff_index : handoff_index + _TURNS_AFTER_TAKEOVER]),
    ]


def _build_long_story(story_name: str) -> list[Turn]:
    return [*build_story(story_name), *_generate_continuation(story_name)][:LONG_STORY_TURN_COUNT]


def _build_delayed_recall(story_name: str, section: str, filler_turn_count: int) -> list[Turn]:
    """Return turns that write the notes of `section`, then filler turns, then one task that requires each note."""
    cases = _load_story_file(story_name)[section]
    turns = [_build_writing_turn(case["note"]) for case in cases]
    turns += itertools.islice(_generate_filler_turns(), filler_turn_count)
    for reader, case in zip(itertools.cycle(_CODING_AGENTS[1:]), cases):
        turns.append(Turn(reader, case["task"], required_facts=(case["note"],)))
    return turns


def _build_changing_goal() -> list[Turn]:
    """Return turns in which each goal supersedes the previous one, and every agent requires the current one."""
    filler_turns = _generate_filler_turns()
    turns = []
    earlier_goals: list[str] = []
    for goal in _load_story_file("planted")["goals"]:
        turns.append(_build_writing_turn(goal["note"], earlier_goals[-1] if earlier_goals else ""))
        for agent, task in zip(_CODING_AGENTS, goal["tasks"], strict=True):
            turns += itertools.islice(filler_turns, _FILLER_TURNS_BEFORE_GOAL_TASK)
            turns.append(Turn(agent, task, required_facts=(goal["note"],), outdated_facts=tuple(earlier_goals)))
        earlier_goals.append(goal["note"])
    return turns


def _build_worker_reports() -> list[Turn]:
    """Return turns in which many workers each write a report, and one reader requires those that report failures."""
    scenario = _load_story_file("reports")
    failure_reports = scenario["problems"]
    reports = [*scenario["all_clear"], *failure_reports.values()]
    random.Random(4).shuffle(reports)
    worker_task = "Try my package on Python 3.13 and report"
    turns = [Turn(f"worker{index}", worker_task, report) for index, report in enumerate(reports)]
    for question in scenario["questions"]:
        required_facts = tuple(failure_reports[name] for name in question["needs"])
        turns.append(Turn("reader", question["task"], required_facts=required_facts))
    return turns


def _build_writing_turn(note: str, superseded_note: str = "") -> Turn:
    return Turn("planner", "Write down what was learned today", note, superseded_note=superseded_note)


def _generate_filler_turns() -> Iterator[Turn]:
    """Yield unscored turns that fill the store and the transcript."""
    for turn in _generate_continuation("coding"):
        yield replace(turn, required_facts=())


def _generate_continuation(story_name: str) -> Iterator[Turn]:
    """Yield one turn for each pair of a subject and an aspect in stories/`story_name`_later.toml.

    Each task requires one random earlier note, which competes with many others on the same subject or aspect.
    """
    templates = _load_story_file(f"{story_name}_later")
    agents = itertools.cycle(_load_story_file(story_name)["agents"])
    rng = random.Random(story_name)
    combinations = list(itertools.product(templates["subjects"], templates["aspects"]))
    rng.shuffle(combinations)
    initial_tasks = [_FollowUpTask("Survey what else there is to look into", required_facts=())]
    follow_up_tasks: list[_FollowUpTask] = []
    for subject_names, aspect in combinations:
        task = rng.choice(follow_up_tasks or initial_tasks)
        note = aspect["note"].format(
            subject=subject_names[0], number=rng.randint(11, 59), detail=rng.choice(aspect["details"])
        )
        yield Turn(next(agents), task.text, note, task.required_facts)
        follow_up_text = rng.choice(aspect["tasks"]).format(subject=rng.choice(subject_names))
        follow_up_tasks.append(_FollowUpTask(follow_up_text, required_facts=(note,)))


@functools.cache
def _load_story_file(story_name: str) -> JsonObject:
    return tomllib.loads((_STORIES_DIRECTORY / f"{story_name}.toml").read_text())
