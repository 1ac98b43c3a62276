"""The ways in which people write a value down: each is found exactly, also inside a chat's JSON."""

import base64
import json
import random

import pytest

from egressguard.detect import redact
from tests.support import secrets

CHOSEN = "Tr0ub4dor815x"


@pytest.fixture
def check(found, scanner):
    def check(text, *expected):
        assert found(text) == list(expected)
        chat = json.dumps({"messages": [{"role": "user", "content": text}], "n": 1}).encode()
        findings = scanner.scan(chat).findings
        assert [each.digest for each in findings] == [
            each.digest for each in scanner.scan(text.encode()).findings
        ]
        content = json.loads(redact(chat, findings))["messages"][0]["content"]
        assert not any(value in content for _, value in expected)

    return check


@pytest.mark.parametrize(
    "template",
    [
        "**API_KEY**: `§`",
        "| API_KEY | § |",
        "API_KEY,§\n",
        "API_KEY\t§\n",
        "<key>ApiKey</key>\n\t<string>§</string>",
        "<name>app.secret</name>\n  <value>§</value>",
        'client.setApiKey("§");',
        'const key = process.env.API_KEY || "§";',
        'key = os.getenv("API_KEY") or "§"',
        'const API_KEY: &str = "§";',
        'api_key: Optional[str] = "§"',
        'API_KEY = (\n    "§"\n)',
        "API_KEY ?= §\n",
        "api_key: >-\n  §\n",
        "API_KEY=${API_KEY:-§}\n",
        "Secret Key [None]: §",
    ],
)
def test_a_named_secret(check, template):
    secret = random.Random(4).randbytes(12).hex()
    check(template.replace("§", secret), ("GENERIC_SECRET", secret))


@pytest.mark.parametrize(
    "template",
    [
        "mysql -u root -p§ shop",
        "curl -u admin:§ https://host.test",
        "curl --user 'admin:§' https://host.test",
        "sshpass -p § ssh host",
        "docker login -u me --password § registry.test",
        "redis-cli -h cache -a '§' ping",
        "requirepass §\n",
        "machine host.test\n  login me\n  password §\n",
        "ENV DB_PASSWORD §\n",
        "CREATE USER app IDENTIFIED BY '§';",
        "ALTER ROLE app WITH PASSWORD '§';",
        'get(url, auth=("me", "§"))',
        'connect(host="db", pwd="§")',
        "define('DB_PASSWORD', '§');",
        "the password for the database is §",
        "密码 §",
        "密码：§，请保管",
        "name,url,username,password\nshop,https://shop.test,me,§",
    ],
)
def test_a_chosen_password(check, template):
    check(template.replace("§", CHOSEN), ("PASSWORD", CHOSEN))


def test_a_password_in_a_go_address(check):
    check(f"root:{CHOSEN}@tcp(db:3306)/shop", ("CONNECTION_STRING", CHOSEN))


@pytest.mark.parametrize(
    "written", ["p4ss'w0rd-tail", "pässwört2024", "'ab\"cd1234ef'", "kXqPzRwVbNmTcYfHjLsD"]
)
def test_no_part_of_a_password_is_left_over(check, written):
    check(f"DB_PASSWORD={written}\n", ("PASSWORD", written.strip("'")))


@pytest.mark.parametrize("template", ["\x1b[32m§\x1b[0m", "\x1b[01;31m§\x1b[m", "b'\\x0a\\x28§\\x00'"])
def test_after_a_colour_or_a_byte_escape(check, template):
    key = secrets.anthropic_key()
    check(template.replace("§", key), ("ANTHROPIC_API_KEY", key))


def test_a_card_in_colour(check):
    card = secrets.card()
    check(f"\x1b[33m{card}\x1b[39m", ("CREDIT_CARD", card))


@pytest.mark.parametrize(
    ("template", "number"),
    [
        ("2024-01-02 10:11:12 § ok", "415-867-5309"),
        ("New York NY 10001 §", "(212) 736-5000"),
        ("12 § 张三", "13912345678"),
        ("张三/§/北京", "13912345678"),
        ("张三-§", "13912345678"),
        ("电话号码：§", "62781234"),
    ],
)
def test_a_phone_beside_other_things(check, template, number):
    check(template.replace("§", number), ("PHONE_NUMBER", number))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", " | "])
@pytest.mark.parametrize("quote", ["", '"'])
def test_bare_numbers_under_a_heading(check, line_end, delimiter, quote):
    rows = [("Staff, March",), ("Name", "Badge", "SSN", "Home phone")]
    rows += [
        ("Ann Lee of the accounts office", f"30412877{n}", f"53690439{n}", f"415867530{n}") for n in range(3)
    ]
    text = line_end.join(delimiter.join(f"{quote}{cell}{quote}" for cell in row) for row in rows)
    check(text, *(each for row in rows[2:] for each in (("US_SSN", row[2]), ("PHONE_NUMBER", row[3]))))


def test_base64_of_a_table_in_gb18030(found):
    table = "姓名，备注\n" + "张三，这是一位老客户\n" * 6 + f"李四，{secrets.card()}\n"
    assert [kind for kind, _ in found(base64.b64encode(table.encode("gb18030")))] == ["CREDIT_CARD"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: base64.b64encode(text.encode("utf-8-sig")),
        lambda text: base64.b64encode(f"🔑 {text}".encode()),
        lambda text: f"#\n{text}".encode().hex(),
        lambda text: f"你好{text}".encode().hex(),
        lambda text: "".join(f"\\x{byte:02x}" for byte in text.encode()),
    ],
)
def test_short_encoded_text_whatever_it_starts_with(found, wrap):
    assert [kind for kind, _ in found(wrap(secrets.github_token()))] == ["GITHUB_TOKEN"]


@pytest.mark.parametrize(
    "text",
    [
        "DB_PASSWORD=insert-key-here",
        "PASSWORD=`cat secret.txt`",
        "PASSWORD=$env:DB_PASS",
        "password=args.pw",
        "first_pass=forward",
        "GPG_KEY=" + "7C1E59D04AB3F826" * 2 + "90D4E7A1",
        "CACHE_KEY=581deed7418da48892c3483e665e527b",
        "订单号：13929580170",
        "-rw-r--r-- 1 root root 13235276785 Jan  2 10:11 disk.img",
        "mysql -u root -p shop2024",
        "docker run -u 1000:100000 -p 8080:80 app",
        "tool --password --verbose2",
        "{ PBKDF2-params IDENTIFIED BY id-PBKDF2 }",
        "| password | varchar(64) |",
        'login(auth=("me", password2))',
        "user, password\nuser1, password_v2x",
        "    user_password,\n    retries=limit2,\n",
        "--- PASS: TestParse/ipv6_zone2b (0.00s)\nPASS: suite/i386/pr21231a\n",
        "  --ftp-password=PASSWORT   the one to use",
        "4F1A 52DE\n5414 5415 5416 5411 20BB 20BC",
        "[*0201.0020.0002] # TAB",
        'fields = ["password", "address_line2"]',
        "--a\nContent-Type: text/plain\n",
    ],
)
def test_what_only_looks_alike_is_quiet(check, text):
    check(text)
