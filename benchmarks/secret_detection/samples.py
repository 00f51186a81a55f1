"""Texts with made-up secrets, generated from the templates in the TOML files of this directory.

In a template, `<<alphabet:length>>` is a random string, `<<chosen>>` a password of the kind that people choose, and
`<<password>>` either that or a random one. No file contains a value that resembles a real key.
"""

import base64
import itertools
import random
import re
import statistics
import string
import tomllib
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from ncp_broker.validation.secrets.detection import find_secret

type Split = Literal["tuning", "held_out"]

SPLITS: tuple[Split, ...] = ("tuning", "held_out")
ALPHANUMERIC = string.ascii_letters + string.digits
ALPHABETS = {
    "alnum": ALPHANUMERIC,
    "letters": string.ascii_letters,
    "lower": string.ascii_lowercase,
    "loweralnum": string.ascii_lowercase + string.digits,
    "upperalnum": string.ascii_uppercase + string.digits,
    "digits": string.digits,
    "hex": "0123456789abcdef",
    "base64": ALPHANUMERIC + "+/",
    "urlsafe": ALPHANUMERIC + "-_",
    "symbols": ALPHANUMERIC + "!@#$%^&*",
    "printable": ALPHANUMERIC + string.punctuation,
}
PASSWORD_ALPHABETS = ("lower", "letters", "loweralnum", "alnum", "hex", "base64", "symbols", "printable")
PASSWORD_LENGTHS = (8, 12, 16, 24, 32)
# Repeated, each of these makes one scanner start at as many offsets as possible, or read as far as possible.
ADVERSARIAL_FRAGMENTS = (
    "key", "pw ", "password=", 'password="a', "password for a ", "secret: a", "password=aB3$xQ9z ", "密码", " ", "\n",
    "aB3", "-sk-", "-eyJ", "://a:", "://a:b@", "a:b@tcp(", "mysql ", "echo a ", "htpasswd -b a ", "-u a:", "cookie: ",
    "user identified ", "authorization:", "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----\n",
)  # fmt: skip

_PLACEHOLDER = re.compile(r"<<(\w+)(?::(\d+))?>>")
_PASSWORD_WORDS = (
    "autumn falcon maple harbor dragon copper monkey winter orchid summer rocket velvet tiger london".split()
)
_LEET_TRANSLATION = str.maketrans("aeos", "4305")


class Sample(NamedTuple):
    """A generated text. `group` is its template, or the alphabet and length of its random password."""

    group: str
    text: str
    secret: str  # the longest generated value in the text


def load_templates(split: Split, section: Literal["forms", "password_contexts", "harmless"]) -> list[str]:
    """Return one list of the TOML file of `split`."""
    templates: list[str] = tomllib.loads(Path(__file__).with_name(f"{split}.toml").read_text("utf-8"))[section]
    return templates


def generate_form_samples(split: Split, count_per_form: int, seed: int) -> Iterator[Sample]:
    """Yield `count_per_form` samples of each form in which secrets are written."""
    generator = random.Random(seed)
    for template in load_templates(split, "forms"):
        for _ in range(count_per_form):
            yield fill_template(template, generator)


def generate_password_samples(split: Split, count_per_case: int, seed: int) -> Iterator[Sample]:
    """Yield `count_per_case` random passwords for each combination of context, alphabet and length."""
    generator = random.Random(seed)
    cases = itertools.product(load_templates(split, "password_contexts"), PASSWORD_ALPHABETS, PASSWORD_LENGTHS)
    for (context, alphabet, length), _ in itertools.product(cases, range(count_per_case)):
        password = "".join(generator.choices(ALPHABETS[alphabet], k=length))
        yield Sample(f"{alphabet}:{length}", context.replace("<<password>>", password), password)


def measure_detection_rate(samples: Iterable[Sample]) -> float:
    """Return the fraction of `samples` in which the detector finds a secret."""
    return statistics.fmean(find_secret(sample.text) is not None for sample in samples)


def fill_template(template: str, generator: random.Random) -> Sample:
    """Return a sample with a new value for each placeholder of `template`."""
    values = []

    def replace_placeholder(placeholder: re.Match[str]) -> str:
        values.append(_generate_value(placeholder[1], int(placeholder[2] or 0), generator))
        return values[-1]

    text = _PLACEHOLDER.sub(replace_placeholder, template)
    return Sample(template, text, max(values, key=len))


def _generate_value(kind: str, length: int, generator: random.Random) -> str:
    if kind == "password":
        kind = generator.choice(["chosen", "alnum", "symbols"])
        length = generator.randint(10, 20)
    if kind == "chosen":
        return _generate_chosen_password(generator)
    if kind == "uuid":
        return str(uuid.UUID(bytes=generator.randbytes(16), version=4))
    if kind == "basic":
        return base64.b64encode(f"deploy:{_generate_chosen_password(generator)}".encode()).decode()
    return "".join(generator.choices(ALPHABETS[kind], k=length))


def _generate_chosen_password(generator: random.Random) -> str:
    first, second = generator.sample(_PASSWORD_WORDS, 2)
    year = generator.randint(1970, 2040)
    number = generator.randint(1, 99)
    return generator.choice(
        [
            f"{first.title()}_{year}",
            f"{first.title()}{year}!",
            f"{first}{second}{number}",
            f"{first.title()}-{second.title()}-{number}",
            f"{first.title()}#{number}{second}",
            f"{first.title().translate(_LEET_TRANSLATION)}&{number}",
        ]
    )
