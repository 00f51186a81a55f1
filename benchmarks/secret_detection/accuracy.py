"""The `secrets` part: how many secrets the detector finds, how much other text it refuses, and how fast it is."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.measurement import measure_median_ms, measure_ms
from benchmarks.report import Goal, Measurement, ReportItem, Table
from benchmarks.run_context import RunContext
from benchmarks.secret_detection import samples
from benchmarks.secret_detection.samples import Split
from ncp_broker.validation.input_validation import MAX_NOTE_BYTES
from ncp_broker.validation.secrets.detection import find_secret, iter_secrets
from ncp_broker.validation.secrets.masking import mask_secrets

# The detector was not tuned on these. They are only read, never imported.
HELD_OUT_LIBRARIES = """
    asyncpg==0.32.0 elasticsearch==9.6.2 fastapi==0.171.0 jupyter-server==2.21.3 kafka-python==3.0.13 keyring==25.7.0
    kombu==5.7.0 ldap3==2.9.1 minio==7.2.20 msal==1.40.0 netmiko==4.8.0 pika==1.5.2 pymysql==1.2.4 python-gitlab==9.1.0
    slack-sdk==3.53.1 sphinx==9.2.0
""".split()
SEED = 2027
SAMPLES_PER_FORM = 40
SAMPLES_PER_PASSWORD_CASE = 30

_SOURCE_SUFFIXES = (".py", ".pyi", ".md", ".rst", ".yml", ".yaml", ".toml", ".js", ".ts")
_MIN_FORM_RATE = 0.95
_MIN_PASSWORD_RATE = 0.98
_MIN_LINES_PER_REFUSAL = 5000
_NOTE_LENGTH = 300
_TIMED_NOTE_COUNT = 2000


def measure_secret_detection(run: RunContext) -> Iterator[ReportItem]:
    """Score the detector on both sets of samples and on the held-out libraries, and time it."""
    yield Table(
        ("Samples", "Forms", "Random passwords", "Harmless texts refused"), [*map(_score_split, samples.SPLITS)]
    )
    form_rate = _measure_form_rate("held_out")
    password_rate = _measure_password_rate("held_out")
    yield Goal("Secrets found, in held-out forms", "95%", f"{form_rate:.1%}", form_rate >= _MIN_FORM_RATE)
    yield Goal("Random passwords found", "98%", f"{password_rate:.1%}", password_rate >= _MIN_PASSWORD_RATE)

    texts = read_library_texts(_install_libraries(run.cache_directory))
    line_count = sum(text.count("\n") for text in texts)
    refused_count = sum(map(_count_refused_lines, texts))
    lines_per_refusal = line_count // max(refused_count, 1)
    refusal_rate = f"1 in {lines_per_refusal:,}"
    yield Measurement("Lines of libraries refused", f"{refused_count} of {line_count:,}", refusal_rate)
    yield Goal("Lines of libraries refused", "1 in 5,000", refusal_rate, lines_per_refusal > _MIN_LINES_PER_REFUSAL)

    notes = [note for stores in run.data_sets.values() for store in stores for note in store.notes]
    if notes:
        refused_note_count = sum(find_secret(note) is not None for note in notes)
        yield Measurement("Notes of the retrieval data refused", f"{refused_note_count} of {len(notes):,}")
    yield from _measure_scan_times(texts)


def read_library_texts(directory: Path) -> list[str]:
    """Return the source files, documents and package descriptions under `directory`."""
    paths = (path for path in directory.rglob("*") if path.suffix in _SOURCE_SUFFIXES or path.name == "METADATA")
    return [path.read_text("utf-8", errors="replace") for path in sorted(paths) if path.is_file()]


def _install_libraries(cache_directory: Path) -> Path:
    directory = cache_directory / "secret-detection-libraries"
    if not directory.exists():
        command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
        subprocess.run([*command, "--target", str(directory), *HELD_OUT_LIBRARIES], check=True)
    return directory


def _score_split(split: Split) -> list[str]:
    harmless_texts = samples.load_templates(split, "harmless")
    refused_count = sum(find_secret(text) is not None for text in harmless_texts)
    return [
        split.replace("_", "-").capitalize(),
        f"{_measure_form_rate(split):.1%} in {len(samples.load_templates(split, 'forms'))} forms",
        f"{_measure_password_rate(split):.1%}",
        f"{refused_count} of {len(harmless_texts)}",
    ]


def _measure_form_rate(split: Split) -> float:
    return samples.measure_detection_rate(samples.generate_form_samples(split, SAMPLES_PER_FORM, SEED))


def _measure_password_rate(split: Split) -> float:
    return samples.measure_detection_rate(samples.generate_password_samples(split, SAMPLES_PER_PASSWORD_CASE, SEED))


def _count_refused_lines(text: str) -> int:
    """Count the lines on which a finding starts. Example keys and test passwords count too."""
    return len({text.rfind("\n", 0, finding.start) for finding in iter_secrets(text)})


def _measure_scan_times(texts: Sequence[str]) -> Iterator[Measurement]:
    corpus = "".join(texts)
    step = len(corpus) // _TIMED_NOTE_COUNT
    notes = [corpus[offset : offset + _NOTE_LENGTH] for offset in range(0, len(corpus), step)]
    yield Measurement(f"Scanning {_NOTE_LENGTH} characters", f"{1000 * measure_median_ms(find_secret, notes):.0f} µs")
    typical_ms = measure_ms(mask_secrets, corpus[:MAX_NOTE_BYTES])
    worst_ms = max(
        measure_ms(mask_secrets, fragment * (MAX_NOTE_BYTES // len(fragment.encode())))
        for fragment in samples.ADVERSARIAL_FRAGMENTS
    )
    yield Measurement("Masking 1 MiB of source", f"{typical_ms:,.0f} ms", f"{worst_ms:,.0f} ms for the worst input")
