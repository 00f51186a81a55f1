"""Print the table of letter pair costs in `ncp_broker/validation/secrets/randomness.py`.

The pairs are counted in the words of this interpreter's standard library, which has both identifiers and English.
"""

import itertools
import math
import re
import string
import sysconfig
from collections import Counter, defaultdict
from pathlib import Path

SYMBOLS = " " + string.ascii_lowercase  # the space is the start or the end of a word
MIN_FILE_COUNT = 3  # excludes encoded data
MAX_COST_BITS = 15


def count_files_by_word() -> Counter[str]:
    """Return the number of source files that contain each lower-case word."""
    file_counts: Counter[str] = Counter()
    for path in Path(sysconfig.get_path("stdlib")).rglob("*.py"):
        if not {"test", "site-packages", "encodings"} & set(path.parts):
            words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", path.read_text(errors="replace"))
            file_counts.update({word.lower() for word in words})
    return file_counts


def main() -> None:
    """Print one row for each first letter, with the cost in bits of each second letter as a hexadecimal digit."""
    weights: defaultdict[tuple[str, str], float] = defaultdict(lambda: 0.1)
    for word, file_count in count_files_by_word().items():
        if file_count >= MIN_FILE_COUNT:
            for pair in itertools.pairwise(f" {word} "):
                weights[pair] += math.sqrt(file_count)
    for first in SYMBOLS:
        total_weight = sum(weights[first, second] for second in SYMBOLS)
        costs = (round(math.log2(total_weight / weights[first, second])) for second in SYMBOLS)
        print("".join(f"{min(cost, MAX_COST_BITS):x}" for cost in costs))


if __name__ == "__main__":
    main()
