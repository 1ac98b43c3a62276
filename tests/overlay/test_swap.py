from hypothesis import given
from hypothesis import strategies as st

from egressguard.model import Category, Finding
from egressguard.overlay.content import Masks
from egressguard.overlay.swap import Swap
from egressguard.store.vault import Secret

words = st.text("abcdef", min_size=3, max_size=40).map(lambda word: f"<{word}>".encode())


@given(st.sets(words, min_size=1, max_size=40), st.data())
def test_every_string_is_replaced_wherever_it_lies(olds, data):
    swap = Swap()
    for old in olds:
        swap.add(old, old.upper())
    parts = data.draw(st.lists(st.sampled_from(sorted(olds)) | st.sampled_from([b".", b"...", b"<ab"])))
    assert swap.apply(b"".join(parts)) == b"".join(part.upper() if part in olds else part for part in parts)
    assert set(swap.found_in(b"".join(parts))) == olds & set(parts)


def test_the_longer_of_two_nested_strings_wins():
    swap = Swap()
    swap.add(b"a secret", b"########")
    swap.add(b"secret", b"******")
    assert swap.apply(b"a secret, secret") == b"########, ******"


def test_values_that_would_share_a_mask_get_different_ones():
    masks, finding = Masks(), Finding("PASSWORD", Category.CREDENTIAL, 0, 6, "0" * 32)
    placeholders = [masks.secret_for(value, finding).placeholder for value in (b"first!", b"second")]
    assert masks.reveal(b" ".join(placeholders)) == b"first! second"


def test_placeholders_that_overlap_never_leave_part_of_a_value():
    finding = Finding("PASSWORD", Category.CREDENTIAL, 0, 6, "0" * 16)
    masks = Masks([Secret(b"first-one", b"MASK_a_MA", finding), Secret(b"second", b"MASK_b", finding)])
    assert masks.reveal(b"MASK_a_MASK_b") == b"first-oneSK_b"
