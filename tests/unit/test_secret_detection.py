"""The secret detector's accuracy on generated samples and installed libraries, its masks, and its time complexity."""

import json
import random
from pathlib import Path

import anyio
import cryptography
import pytest
import starlette
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.secret_detection import samples
from ncp_broker.api.operation_registry import OPERATIONS
from ncp_broker.validation import input_validation
from ncp_broker.validation.secrets.detection import find_secret, iter_secrets
from ncp_broker.validation.secrets.diff_masking import mask_patch
from ncp_broker.validation.secrets.masking import SHORT_MASK, mask_json_value, mask_secrets

SEED = 7
PASSWORD_MASK = "(masked: it held a password)"
PRIVATE_KEY_MASK = "(masked: it held a private key)"
BEGIN_MARKER = "-----BEGIN EC " + "PRIVATE KEY-----"
END_MARKER = "-----END EC " + "PRIVATE KEY-----"


def generate_text(template):
    return samples.fill_template(template, random.Random(SEED)).text


@pytest.mark.parametrize("split", samples.SPLITS)
def test_at_least_95_percent_of_forms_are_detected(split):
    assert len(samples.load_templates(split, "forms")) >= 40
    assert samples.measure_detection_rate(samples.generate_form_samples(split, 10, SEED)) >= 0.95


@pytest.mark.parametrize("template", samples.load_templates("tuning", "forms"))
def test_each_tuned_form_is_detected(template):
    generator = random.Random(SEED)

    assert samples.measure_detection_rate(samples.fill_template(template, generator) for _ in range(20)) >= 0.9


@pytest.mark.parametrize("split", samples.SPLITS)
def test_at_least_98_percent_of_random_passwords_are_detected(split):
    assert samples.measure_detection_rate(samples.generate_password_samples(split, 10, SEED)) >= 0.98


@pytest.mark.parametrize("text", samples.load_templates("tuning", "harmless"))
def test_type_expression_placeholder_or_reference_is_not_detected(text):
    assert find_secret(text) is None


@pytest.mark.parametrize(
    "template", ["toolu_01<<alnum:22>>", "call_00_<<alnum:32>>", "ses_<<alnum:26>>", "pk_live_<<alnum:40>>"]
)
def test_record_id_or_publishable_key_is_not_detected(template):
    assert find_secret(generate_text(template)) is None


def test_fewer_than_one_in_5000_lines_of_libraries_is_detected():
    directories = [Path(package.__file__).parent for package in (anyio, cryptography, starlette)]
    texts = [path.read_text("utf-8") for directory in directories for path in directory.rglob("*.py")]

    finding_count = sum(len(list(iter_secrets(text))) for text in texts)

    assert finding_count * 5000 < sum(text.count("\n") for text in texts)


@pytest.mark.parametrize("mask", [None, SHORT_MASK])
def test_masked_text_has_no_secret_and_is_accepted(mask):
    for sample in samples.generate_form_samples("tuning", 5, SEED):
        if find_secret(sample.text):
            masked_text = mask_secrets(sample.text, mask)
            assert sample.secret[1:-1] not in masked_text
            assert find_secret(masked_text) is None, masked_text


@pytest.mark.parametrize(
    ("template", "expected_text"),
    [
        ('a\nDB_PASSWORD="<<symbols:16>>" # prod\nb', 'a\nDB_PASSWORD="***" # prod\nb'),
        ("postgres://app:<<alnum:6>>@<<alnum:6>>@db/shop fails", "postgres://app:***@db/shop fails"),
        ("Server=db;Password=<<alnum:12>>;User Id=sa", "Server=db;Password=***;User Id=sa"),
        ("token=<<alnum:3000>> and ghp_<<alnum:36>>.", "token=*** and ***."),
        ("İ 密码是<<alnum:12>>，请保密", "İ 密码是***，请保密"),
        ("ghp_<<alnum:18>>\x1b[1m<<alnum:18>>", "***"),
        (f"a\n{BEGIN_MARKER}\n<<base64:64>>\n<<base64:7>>=\n{END_MARKER}\nb", "a\n***\nb"),
        (f"a\n{BEGIN_MARKER}\n<<base64:64>>\n<<base64:40>>\n\nThat is all.", "a\n***\n\nThat is all."),
        (f'k = ("{BEGIN_MARKER}\\n"\n  "<<base64:64>>\\n"\n  "{END_MARKER}")', 'k = ("***")'),
        (f"{BEGIN_MARKER} <<base64:64>> <<base64:64>> {END_MARKER} b", "*** b"),
        (f"$ tail -3 key\n<<base64:64>>\n<<base64:8>>\n{END_MARKER}\nb", "$ tail -3 key\n***\nb"),
    ],
)
def test_only_the_value_is_masked(template, expected_text):
    assert mask_secrets(generate_text(template), SHORT_MASK) == expected_text


def test_table_cell_is_masked_by_its_column_heading():
    template = "| User | Admin password | Build |\n|---|:--|---|\n| app | `{}` | a1b2c3d4 |\n| ci | none | e5f6a7b8 |"
    text = template.format(generate_text("<<alnum:14>>!7"))
    assert mask_secrets(text, SHORT_MASK) == template.format(SHORT_MASK)
    assert find_secret(mask_secrets(text, None)) is None


def test_table_of_settings_is_not_detected():
    assert find_secret("| Key | Token | Password |\n|---|---|---|\n| max_pool_size2 | IDENT | required |") is None


def test_json_member_is_masked_by_its_name():
    value = json.loads(generate_text('{"a": [{"password": "<<chosen>>", "port": 1, "user": "app"}]}'))

    assert mask_json_value(value) == {"a": [{"password": PASSWORD_MASK, "port": 1, "user": "app"}]}


@pytest.mark.parametrize(
    "operation_name",
    [name for name, operation in OPERATIONS.items() if "query" in operation.argument_model.model_fields],
)
def test_query_of_every_operation_is_masked(operation_name):
    query = generate_text("a ghp_<<alnum:36>>")

    arguments = OPERATIONS[operation_name].argument_model.parse_arguments({"query": query})

    assert arguments.validate_text_fields().query == "a ***"


def test_label_is_masked_after_its_lines_are_joined():
    assert (
        input_validation.sanitize_label(generate_text("password\nis\n<<chosen>>"), 80) == f"password is {PASSWORD_MASK}"
    )


@pytest.mark.parametrize(
    ("template", "expected_lines"),
    [
        pytest.param(
            "@@ -1,2 +1,2 @@\n - name: DB_PASSWORD\r\n-  value: <<alnum:16>>\r\n+  value: <<chosen>>\r",
            [
                "@@ -1,2 +1,2 @@",
                " - name: DB_PASSWORD\r",
                f"-  value: {PASSWORD_MASK}\r",
                f"+  value: {PASSWORD_MASK}\r",
            ],
            id="both-sides",
        ),
        pytest.param(
            "@@ -9 +9 @@ DB_PASSWORD=<<chosen>>\n-a\n+b",
            [f"@@ -9 +9 @@ DB_PASSWORD={PASSWORD_MASK}", "-a", "+b"],
            id="hunk-header",
        ),
        pytest.param(
            f"+a\n+{BEGIN_MARKER}\n+<<base64:64>>\n+<<base64:8>>\n+{END_MARKER}\n+b",
            ["+a", *[f"+{PRIVATE_KEY_MASK}"] * 4, "+b"],
            id="private-key",
        ),
        pytest.param(
            "@@ -9,2 +9,2 @@ <<base64:64>>\n <<base64:64>>\n-<<base64:64>>\n+<<base64:64>>",
            [prefix + PRIVATE_KEY_MASK for prefix in ("@@ -9,2 +9,2 @@ ", " ", "-", "+")],
            id="inside-private-key",
        ),
    ],
)
def test_patch_keeps_its_lines_and_prefixes(template, expected_lines):
    assert mask_patch(generate_text(template)).split("\n") == expected_lines


def test_patch_keeps_certificate_digest_and_code_between_key_markers():
    patch = generate_text(
        "+-----BEGIN CERTIFICATE-----\n+<<base64:64>>\n+-----END CERTIFICATE-----\n+<<hex:64>>\n"
        f'+start = "{BEGIN_MARKER}"\n+delete_all()\n+end = "{END_MARKER}"\n'
    )

    assert mask_patch(patch) == patch


FRAGMENTS = [
    *"password token key Bearer = : \" ' ` \\ :// @ -p mysql is Xk29fja8q77abQ İ 密码 \ud800 \r \n + -".split(" "),
    " ",
]


@given(st.lists(st.sampled_from([*FRAGMENTS, BEGIN_MARKER, END_MARKER])).map("".join))
def test_findings_are_within_any_text(text):
    for finding in iter_secrets(text):
        assert 0 <= finding.start < finding.end <= len(text)
    assert mask_patch(text).count("\n") == text.count("\n")


@pytest.mark.parametrize("fragment", samples.ADVERSARIAL_FRAGMENTS, ids=ascii)
def test_repetitive_text_of_maximum_size_is_scanned_in_linear_time(fragment):
    """Quadratic time would exceed the suite's timeout."""
    text = fragment * (input_validation.MAX_NOTE_BYTES // len(fragment.encode()))

    assert len(mask_secrets(text, SHORT_MASK)) <= len(text)
