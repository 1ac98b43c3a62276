import json
import random

import pytest

from egressguard.model import Category
from tests.support import secrets

FULL_WIDTH = str.maketrans("0123456789-@", "０１２３４５６７８９－＠")


def grouped(number, gap, size=4):
    return gap.join(number[start : start + size] for start in range(0, len(number), size))


@pytest.mark.parametrize("gap", ["", " ", "-", "\u00a0", "\u2013", "\u3000"])
@pytest.mark.parametrize("full_width", [False, True])
@pytest.mark.parametrize("wrap", [str, json.dumps])
def test_a_card_has_one_digest_however_it_is_typed(scanner, gap, full_width, wrap):
    card = secrets.card()
    typed = grouped(card, gap).translate(FULL_WIDTH if full_width else {})
    data = wrap(f"付{typed}款").encode()
    (finding,) = scanner.scan(data).findings
    assert finding.digest == scanner.scan(card.encode()).findings[0].digest
    assert data[finding.start : finding.end].decode() == wrap(typed).strip('"')


@pytest.mark.parametrize(
    ("prefix", "length"), [("51", 16), ("37", 15), ("6011", 16), ("622202", 19), ("6259", 16)]
)
def test_the_large_networks_need_no_context(found, prefix, length):
    card = secrets.card(prefix, length)
    assert found(f"x,{card},y") == [("CREDIT_CARD", card)]
    assert found(f"x,{grouped(card, ' ')},y") == [("CREDIT_CARD", grouped(card, " "))]


def test_a_rare_length_needs_the_word_card(found):
    card = secrets.card("4", 13)
    assert found(f"shipment {card}") == []
    assert found(f"my card {card}") == [("CREDIT_CARD", card)]


def test_the_expiry_and_security_code_after_a_card_are_left(found):
    card = grouped(secrets.card(), " ")
    assert found(f"{card} 123 and {card} 12/29") == [("CREDIT_CARD", card)] * 2


@pytest.mark.parametrize("first", [1_700_000_000_000, 1_700_000_000_000_000])
def test_among_timestamps_only_the_card_is_found(found, first):
    card = secrets.card()
    numbers = [str(first + step) for step in range(100)]
    assert found(", ".join([*numbers[:50], card, *numbers[50:]])) == [("CREDIT_CARD", card)]


def test_a_column_of_ids_is_quiet_and_a_column_of_cards_beside_it_is_not(found):
    cards = [secrets.card() for _ in range(50)]
    ids = [str(4_000_000_000_000_000 + 7919 * row) for row in range(100)]
    assert found("\n".join(ids)) == []
    table = "order,parent,card\n" + "".join(
        f"{ids[row]},{ids[row + 50]},{card}\n" for row, card in enumerate(cards)
    )
    assert found(table) == [("CREDIT_CARD", card) for card in cards]


@pytest.mark.parametrize("template", ["0.{}", "{}.25", '"user_id": {}', "sha{}", "1e-{}"])
def test_a_number_that_is_something_else_is_no_card(found, template):
    assert found(template.format(secrets.card())) == []


def test_values_between_chinese_characters(found):
    values = [
        secrets.email(),
        secrets.card(),
        secrets.anthropic_key(),
        secrets.cn_resident_id(),
        secrets.cn_mobile(),
    ]
    kinds = ["EMAIL_ADDRESS", "CREDIT_CARD", "ANTHROPIC_API_KEY", "CN_RESIDENT_ID", "PHONE_NUMBER"]
    text = "请把{}和{}以及{}还有{}或{}发给我".format(*values)
    assert found(text) == found(json.dumps(text)) == list(zip(kinds, values, strict=True))


def test_a_resident_id_needs_its_check_digit_and_a_real_date(found):
    number = secrets.cn_resident_id()
    assert found(number.translate(FULL_WIDTH))[0][0] == "CN_RESIDENT_ID"
    assert found(f"{number[:6]} {number[6:14]} {number[14:]}")[0][0] == "CN_RESIDENT_ID"
    assert found(number[:17] + ("1" if number[17] != "1" else "2")) == []
    assert all(found(f"11010519900231002{check}") == [] for check in "0123456789X")


def test_an_iban_is_found_with_spaces_and_before_a_word_in_capitals(found):
    iban = secrets.iban()
    assert found(f"{grouped(iban, ' ')} BIC COBADEFF") == [("IBAN_CODE", grouped(iban, " "))]
    assert found(f"my iban is {iban.lower()}") == [("IBAN_CODE", iban.lower())]
    assert found(iban[:-1] + str((int(iban[-1]) + 1) % 10)) == []


def test_an_ssn_needs_dashes_or_spaces_or_its_name(found):
    ssn = secrets.ssn()
    bare = ssn.replace("-", "")
    assert found(f"x {ssn} y") == [("US_SSN", ssn)]
    assert found(f"SSN: {bare}") == [("US_SSN", bare)]
    assert found(f"order {bare}, 000-12-3456, 12 {ssn.replace('-', ' ')} 7") == []


@pytest.mark.parametrize(
    "number",
    ["+44 20 7946 0958", "+14156230199", "(415) 623-0199", "415.623.0199", "020 7946 0958", "138 0013 8000"],
)
def test_a_phone_number_that_speaks_for_itself(found, number):
    assert found(f"Ada;{number};London") == [("PHONE_NUMBER", number)]


@pytest.mark.parametrize(
    "template", ["Phone: {}", "call me on {}?", '{{"mobile": "{}"}}', "{} fax\n", "电话{}。"]
)
def test_any_number_that_is_called_a_phone(found, template):
    assert found(template.format("9472 7916")) == [("PHONE_NUMBER", "9472 7916")]


@pytest.mark.parametrize(
    "text",
    [
        "git@github.com:owner/repo.git",
        "react@18.2.0 icon@2x.png lodash@latest",
        "ssh -p 22 deploy@build.example.com",
        "weights@inputs.data + a@b.to(device)",
        "Co-Authored-By: Bot <noreply@example.com>",
        "2024-03-15 10:22:31 +0100 from 192.168.100.200 took 1234567 ns",
        "f 922 921 833\nf 815 21 1183\nf 35 99 342\nf 208 420 1207\nf 1455 1935 12\n",
        'd="M20v2h-2.09c.05.33.09.66.09 1v1" t[1]=t[1]+3545052371',
        "last contact 2024-03-15",
        "+1234567890 +0.12345678901",
        "https://github.com/o/r/actions/runs/13812345678",
        "\n".join(str(13_812_340_000 + 977 * run) for run in range(20)),
        "\n".join(str(4_000_000 + order) for order in range(200)),
    ],
)
def test_ordinary_text_holds_no_personal_data(found, text):
    assert found(text) == []


def test_random_bytes_hold_nothing(found):
    assert found(random.Random(5).randbytes(30_000_000)) == []


def test_categories_entities_and_ignore_choose_what_is_reported(make_scanner, found):
    card, address = secrets.card(), secrets.email()
    text = f"{card} {address} ops@corp.example"
    assert found(text, make_scanner(categories=frozenset({Category.FINANCIAL}))) == [("CREDIT_CARD", card)]
    only_named = make_scanner(
        categories=frozenset(), entities=frozenset({"EMAIL_ADDRESS"}), ignore=(r"@corp\.example$",)
    )
    assert found(text, only_named) == [("EMAIL_ADDRESS", address)]


@pytest.mark.parametrize("write", ["{:d}.0", '"{:,d}"', "{:_d}"])
@pytest.mark.parametrize(("heading", "make"), [("card", secrets.card), ("mobile", secrets.cn_mobile)])
def test_a_value_that_a_spreadsheet_wrote_as_a_number(scanner, write, heading, make):
    value = make()
    cell = write.format(int(value)).replace("_", " ")
    (finding,) = scanner.scan(f"name;note;{heading}\n{'Ada ' * 20};none;{cell}\n".encode()).findings
    assert finding.digest == scanner.scan(value.encode()).findings[0].digest


def test_a_large_number_in_thousands_is_nothing(found):
    assert found(f"about {int(secrets.card()):,} or {int(secrets.cn_mobile()):,} operations") == []
