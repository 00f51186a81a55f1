"""The normalization by which `ncp consolidate` detects duplicate notes."""

from hypothesis import given
from hypothesis import strategies as st

from ncp_broker.notes.consolidation import normalize_for_merge

WORDS = ["limit", "is", "not", "5", "6", "-d", "-D", "Mb", "MB", "<", ">", "a.b", "a"]


def normalize_words(words):
    return normalize_for_merge(" ".join(["so", *words]))


@given(words=st.lists(st.sampled_from(WORDS), max_size=4), data=st.data())
def test_texts_that_differ_in_words_order_or_significant_case_are_not_duplicates(words, data):
    negated_words = [*words, "not"]
    swapped_case_words = [word.swapcase() if word in ("-d", "Mb") else word for word in words]
    variant = data.draw(st.permutations(words) | st.just(negated_words) | st.just(swapped_case_words))

    is_duplicate = normalize_words(words) == normalize_words(variant)

    assert is_duplicate == (words == variant)
