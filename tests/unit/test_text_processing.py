"""Token counting, context assembly, framing, passage splitting, query building and secret detection."""

import contextlib
import json
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncp_broker.chats.agent_state import Turn
from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.notes import full_text_search, passage_splitting
from ncp_broker.notes.note_records import Note, VisibilityScope
from ncp_broker.rendering import context_assembly, formatting, tokenizer
from ncp_broker.rendering.agent_state_section import AgentStateSection
from ncp_broker.search.ranking import SearchHit
from ncp_broker.search.search_results import SearchResults
from ncp_broker.store.database import Store
from ncp_broker.validation.secrets.detection import find_secret
from ncp_broker.validation.terminal_output_filter import filter_terminal_output
from ncp_sidecar import jsonrpc
from ncp_sidecar.home_paths import HomePaths
from tests.support.environment import count_reference_tokens

NOW = 1_800_000_000.0
# Every Unicode version in use assigns these characters the same categories.
ALPHABET = string.printable + "éßñЖдαβ用户登録サンドのกาहिं한글😀—“”\u2028\x85\x1b"
TEXT_FRAGMENTS = ["the ", "Retry", "\n", "  ", "'s", "42", "/", "."]
TEXTS = st.text(ALPHABET, max_size=300) | st.lists(st.sampled_from(TEXT_FRAGMENTS)).map("".join)
NONBLANK_TEXTS = TEXTS.filter(str.strip)
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda children: st.lists(children) | st.dictionaries(st.text(), children),
    max_leaves=8,
)


def generate_random_text(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def build_search_hit(seq, text):
    note = Note(
        seq=seq,
        id=f"n{seq}",
        project=1,
        pipeline="",
        layer="semantic",
        src="tool_result",
        trust=0.8,
        author="author",
        drift=0,
        generation=0,
        length=len(text),
        created_at=0,
        refreshed_at=0,
        valid_from=None,
        valid_to=None,
    )
    return SearchHit(note, start_offset=0, text=text)


def build_inbox_message(delivery_id, text):
    return InboxMessage(
        delivery=delivery_id,
        is_shown=False,
        id=f"m{delivery_id}",
        sender="peer",
        sender_address="peer-1",
        is_sender_ambiguous=False,
        is_sender_self_named=False,
        is_from_admin=False,
        type="ask",
        detail="task",
        ref=None,
        confidence=None,
        created_at=0,
        nmp_json="{}",
        text=text,
    )


def decode_nested_object(depth):
    (frame,) = jsonrpc.FrameDecoder().decode_chunk(b'{"a":' * depth + b"1" + b"}" * depth + b"\n")
    return frame


@pytest.fixture(scope="module")
def empty_db(tmp_path_factory):
    """Provide a reader with module scope, since Hypothesis does not accept function-scoped fixtures."""
    with contextlib.closing(Store(HomePaths(tmp_path_factory.mktemp("home")))) as store:
        yield store.event_loop_reader


@given(TEXTS)
def test_token_count_matches_reference_tokenizer(text):
    assert tokenizer.count_tokens(text) == count_reference_tokens(text)


@given(
    note_texts=st.lists(NONBLANK_TEXTS, max_size=12),
    message_texts=st.lists(NONBLANK_TEXTS, max_size=6),
    task=TEXTS,
    budget=st.integers(64, 900),
)
def test_context_fits_budget_and_counts_omitted_items(note_texts, message_texts, task, budget):
    hits = [build_search_hit(index, text) for index, text in enumerate(note_texts)]
    messages = [build_inbox_message(index, text * 9) for index, text in enumerate(message_texts)]
    agent_state = AgentStateSection(
        address="me-1",
        task=task,
        state={"role": task, "tried": message_texts},
        turns=[Turn(id="t", agent="me", created_at=0, summary=text) for text in note_texts[:3]],
        claims=note_texts,
        handoffs=[],
    )

    context = context_assembly.assemble_context(
        agent_state.build_section(NOW),
        SearchResults(hits, is_exhaustive=True),
        messages,
        unread_count=len(messages),
        scope=VisibilityScope(project=1, now=NOW),
        budget=budget,
        max_notes=None,
        pressure="low",
    )

    assert count_reference_tokens(context.text) <= budget
    assert all(formatting.indent_text(hit.text) in context.text for hit in context.hits)
    footer_fields = dict(field.split(":") for field in context.text.splitlines()[-1].split()[1:])
    assert len(context.hits) + int(footer_fields.get("more_notes", 0)) == len(hits)
    assert len(context.messages) + int(footer_fields.get("unread", 0)) == len(messages)


@given(st.text())
def test_every_content_line_is_indented(text):
    assert all(line.startswith("  ") for line in formatting.indent_text(text).splitlines())


@given(
    messages=st.lists(st.dictionaries(st.text(), JSON_VALUES), max_size=4),
    chunk_size=st.integers(1, 40),
    line_ending=st.sampled_from([b"\n", b"\r\n", b"\n\n"]),
)
def test_frames_are_decoded_at_any_chunk_size(messages, chunk_size, line_ending):
    stream = b"".join(jsonrpc.encode_frame(message).removesuffix(b"\n") + line_ending for message in messages)
    decoder = jsonrpc.FrameDecoder()

    frames = []
    for offset in range(0, len(stream), chunk_size):
        frames += decoder.decode_chunk(stream[offset : offset + chunk_size])

    assert frames == messages


@given(st.binary() | TEXTS.map(str.encode))
def test_decoder_recovers_after_invalid_bytes(invalid_bytes):
    frames = jsonrpc.FrameDecoder().decode_chunk(invalid_bytes + b'\n{"id":1}\n')

    assert frames[-1] == {"id": 1}


def test_nesting_limit_is_64():
    assert isinstance(decode_nested_object(depth=64), dict)
    assert isinstance(decode_nested_object(depth=65), jsonrpc.InvalidFrame)


@given(fragment=TEXTS, repeat_count=st.integers(1, 30))
def test_passages_are_bounded_and_concatenate_to_text(fragment, repeat_count):
    text = fragment * repeat_count

    passages = list(passage_splitting.split_into_passages(text))

    assert "".join(passage for _offset, passage in passages) == text
    for offset, passage in passages:
        assert len(passage) <= 600
        assert text.startswith(passage, offset)


@given(st.text().filter(lambda text: "\0" not in text) | TEXTS)
def test_any_text_is_valid_query(empty_db, text):
    for query in full_text_search.build_fts_queries(text):
        assert len(full_text_search.query_postings(empty_db, query, 0)) == 0
    assert len(full_text_search.query_substring_postings(empty_db, text)) == 0


@pytest.mark.parametrize(
    "text",
    [
        '{"owner": null, "tags": []}',
        "x += 1\nx += 1",
        "95% of requests take under 20 ms",
        "50% of A failed\r\n60% of B failed\r\n",
        "limit is 100\rlimit is 500",
        "coverage 80%\rlatency fell 20%",
        "0\n" * 30,
        "    }\n" * 12,
        "a\n\n\n\n\n\n\n\n\n\nb",
    ],
)
def test_terminal_filter_preserves_meaningful_text(text):
    assert filter_terminal_output(text) == text


@pytest.mark.parametrize(
    ("text", "expected_kind"),
    [
        ("-----BEGIN OPENSSH " + "PRIVATE KEY-----", "private key"),
        ("key sk-proj-" + generate_random_text(48), "OpenAI"),
        ("sk-" + generate_random_text(32, "0123456789abcdef"), "OpenAI"),
        ("id=AKIA" + generate_random_text(16, string.ascii_uppercase), "AWS"),
        ("ghp_" + generate_random_text(36), "GitHub"),
        ("github_pat_" + generate_random_text(60), "GitHub"),
        ("glpat-" + generate_random_text(20), "GitLab"),
        ("AIza" + generate_random_text(35), "Google"),
        ("xoxb-" + "1234567890-" + generate_random_text(24), "Slack"),
        ("sk_live_" + generate_random_text(24), "Stripe"),
        ("hf_" + generate_random_text(34), "Hugging Face"),
        ("npm_" + generate_random_text(36), "npm"),
        (f"eyJ{generate_random_text(20)}.eyJ{generate_random_text(40)}.{generate_random_text(43)}", "JSON Web Token"),
        ("postgres://app:" + "s3cr3tpw" + "@db.example.com/app", "password in a URL"),
        ("Authorization: Bearer " + generate_random_text(40), "authorization"),
        ("DB_PASSWORD=" + "Tr0ub4dor&3", "a password"),
        ("the admin password is " + "hunter2hunter2", "a password"),
        (json.dumps({"apiKey": generate_random_text(32)}), "key or token"),
        *(
            (template.replace("X", "Xk29fja8q"), "a password")
            for template in (
                "**Password:** X",
                'password: str = "X"',
                "<password>X</password>",
                "--password X",
                "DB_PASS=X",
            )
        ),
        ("curl -u admin:" + "Xk29fja8q localhost", "a password"),
        ('os.environ["API_KEY"] = "' + 'Xk29fja8q77ab"', "key or token"),
        ("aws_secret_access_key = " + generate_random_text(20) + "/" + generate_random_text(19), "key or token"),
    ],
    ids=lambda value: value[:6],
)
def test_secret_is_detected_with_its_kind(text, expected_kind):
    assert expected_kind in find_secret(text).kind


@pytest.mark.parametrize(
    "text",
    [
        "fixed in 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "request 550e8400-e29b-41d4-a716-446655440000",
        "risk-based-rollout-planning",
        "see task-2024-planning-for-the-next-quarter and sk-learn-is-a-library-for-learning",
        'token = os.environ["TOKEN"]',
        "api_key = settings.OPENAI_API_KEY_V2",
        "password = hashed_password_v2",
        "password: ${DB_PASSWORD_2}",
        "secret: /run/secrets/db_password_1",
        "the password is base64-encoded",
        "postgres://postgres:postgres@localhost:5432/test",
        "https://user:<password>@example.com and http://localhost:8080/@me",
        "Authorization: Bearer $ACCESS_TOKEN_FOR_V2_API",
        "max_tokens=100000000 and token: 1234567890123456",
        "OPENAI_API_KEY=sk-...",
        "token = refreshedAccessToken2",
        "first pass: 12345abcde, then bypass=feature2flag",
    ],
)
def test_text_that_resembles_secret_is_not_detected(text):
    assert find_secret(text) is None


@pytest.mark.parametrize(
    "fragment",
    ["a", "sk-", " sk-a", "eyJ", "://a:", "token=", "token=a1_", "Bearer ", "\x1b[", "1%\r", "A", "a1", "あ"],
)
def test_repetitive_note_of_maximum_size_causes_no_backtracking(fragment):
    """A regular expression with catastrophic backtracking would exceed the suite's timeout."""
    text = fragment * ((1 << 20) // len(fragment.encode()))

    finding = find_secret(text)
    assert finding is None or finding.kind == "a key or token"
    for _offset, passage in passage_splitting.split_into_passages(filter_terminal_output(text)):
        assert full_text_search.extract_terms(passage).word_count >= 0
    assert len(full_text_search.build_fts_queries(text[:4000])) <= 48
