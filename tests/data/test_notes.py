import random
import re

import pytest

from rft.core.errors import InputError
from rft.core.types import Definition
from rft.data.notes import definitions_in, read_notes, read_page

LATE = [("late order", "took over 5 days")]
PAGES = {
    "- late order: took over 5 days": LATE,
    "1. **late order**: took over 5 days": LATE,
    "* **late order:** took over 5 days": LATE,
    "• late order - took over 5 days": LATE,
    "late order = took over 5 days": LATE,
    "late order\ttook over 5 days": LATE,
    "__late order__—took over\n5 days": LATE,
    '"late order" means took over 5 days': LATE,
    "**late order** took over 5 days": LATE,
    "# Glossary\n\n## 1. late order\n\ntook over 5 days": LATE,
    "## late order: took over 5 days": LATE,
    "late order\n: took over 5 days": LATE,
    "late order\n    took over 5 days": LATE,
    "late order:\ntook over 5 days": LATE,
    "- late order\n  - took over 5 days": LATE,
    "| # | Term | Meaning |\n|-|-|-|\n| 1 | **late order** | took over 5 days |": LATE,
    "---\ntitle: Words\n---\n<!-- old: 3 days -->\nlate order: took over ~~3~~5 days": LATE,
    "<dl><dt>late order</dt><dd>took over 5 days</dd></dl>": LATE,
    "A late order is one that took over 5 days.": [("late order", "one that took over 5 days.")],
    "By 'late' we mean `days > 5`.": [("late", "`days > 5`.")],
    "We call an order late when it is slow.": [("late", "We call an order late when it is slow.")],
    "An order is late if it is slow.": [("late", "An order is late if it is slow.")],
    "Orders over 500 count as big orders.": [("big orders", "Orders over 500 count as big orders.")],
    "VIP (or key account): tier 3": [("VIP", "tier 3"), ("key account", "tier 3")],
    "Net margin (NM) / profit: a - b": [("Net margin", "a - b"), ("profit", "a - b"), ("NM", "a - b")],
    "Revenue (in euros): a*b + c*d": [("Revenue", "(in euros) a*b + c*d")],
    "rate = count(*) / count(*)": [("rate", "count(*) / count(*)")],
    "Revenue is price times units. Margin is revenue less cost. All sums are in cents.": [
        ("Revenue", "price times units."),
        ("Margin", "revenue less cost. All sums are in cents."),
    ],
    '"Big" means over 500, and "small" means under 5.': [("Big", "over 500"), ("small", "under 5.")],
    "late: over 5 days. Weekends are working days.": [("late", "over 5 days. Weekends are working days.")],
    "late: days\n> 5\nbig: total > 9": [("late", "days > 5"), ("big", "total > 9")],
    "## Active\nstatus = 'on'": [("Active", "status = 'on'")],
    "## Late\n\nSlow.\n\n```sql\ndays > 5\n```\n\nOwner: ops\n\n## Big\n\nOver 9.": [
        ("Late", "Slow.\n```sql\ndays > 5\n```\nOwner: ops"),
        ("Big", "Over 9."),
    ],
    "# Shop words\n\nAsk us.\n\n## Orders\n\n- late: slow\n- Never count tests.\n- Sums are in cents.": [
        ("", "Ask us."),
        ("late", "slow"),
        ("", "Never count tests."),
        ("", "Sums are in cents."),
    ],
    "Our words:\n- late: slow\n- big: over 9": [("late", "slow"), ("big", "over 9")],
    "A good customer is one who:\n\n- pays\n- returns": [("good customer", "one who:\npays\nreturns")],
    "| Metric | Also called | SQL |\n|-|-|-|\n| sales | takings | sum(a) |": [
        ("sales", "`sum(a)`"),
        ("takings", "`sum(a)`"),
    ],
    "| Term | Meaning |\n|-|-|\n| name | `a||b` |": [("name", "`a||b`")],
    "Prices exclude VAT\n\nlate: slow": [("", "Prices exclude VAT"), ("late", "slow")],
    "#\xa0Words\n\nlate:\xa0slow": [("late", "slow")],
    "GLOSSARY\n\nlate: slow\nbig: over 9.\nNever count tests.": [
        ("late", "slow"),
        ("big", "over 9."),
        ("", "Never count tests."),
    ],
    "## Buyers\nAn **active buyer** has ordered. Small orders have under 5 units.": [
        ("active buyer", "has ordered."),
        ("Small orders", "have under 5 units."),
    ],
    "Q: What is a lapsed member?\nA: One who left.": [("lapsed member", "One who left.")],
    "A rush order is one of rank 1, a bulk order is one of 50.": [
        ("rush order", "one of rank 1"),
        ("bulk order", "one of 50."),
    ],
    "Überfällig: mehr als 5 Tage\n大口：500以上": [("Überfällig", "mehr als 5 Tage"), ("大口", "500以上")],
}


def read(tmp_path, page, encoding="utf-8"):
    (path := tmp_path / "notes.md").write_bytes(page.encode(encoding))
    return read_notes(path)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_gives_its_terms(tmp_path, page):
    assert [(one.term, one.text) for one in read(tmp_path, page)] == PAGES[page]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r"), ("cp1252", "\n")])
def test_lines_are_counted_however_the_page_is_saved(tmp_path, encoding, end):
    page = "# Words\n\n<!--\nx\n-->\ncafé: a shop\nthat pours\nlate: slow\n".replace("\n", end)
    assert read(tmp_path, page, encoding) == [
        Definition("café", "a shop that pours", 6),
        Definition("late", "slow", 8),
    ]


def test_no_word_outside_a_heading_is_lost(tmp_path):
    forms = [
        *("W: W W", "- W - W", "  - W W.", "W W is W. W W", "> W = W", "", "", "```\nW\n```", "1. **W** W"),
        *(
            "| Term | Meaning |\n|-|-|\n| W | W |",
            "W W W W W W W W W W.",
            'We call W "W" when W',
            "W (or W): W",
        ),
    ]
    for seed in range(200):
        draw = random.Random(seed)
        words = (f"w{number}x" for number in range(1000))
        page = re.sub(
            r"W\b", lambda _, words=words: next(words), "\n".join(["W.", *draw.choices(forms, k=6)])
        )
        kept = " ".join(f"{one.term} {one.text}" for one in read(tmp_path, page))
        assert all(word in kept for word in re.findall(r"w\d+x", page)), page


def test_what_is_no_definition_is_named(tmp_path):
    (path := tmp_path / "notes.md").write_text("late: slow\n\n<!-- big: 9 -->\n\nNever count tests.")
    assert read_page(path)[1] == [
        "notes.md defines 1 term: late. Read as remarks: line 5. "
        "Passed over as front matter, a comment or struck out: line 3."
    ]


@pytest.mark.parametrize(
    ("page", "fault"), [("<!-- x -->", "has no text"), ("a" * 1_000_001, "limit")], ids=["empty", "huge"]
)
def test_an_empty_or_huge_page_is_refused(tmp_path, page, fault):
    with pytest.raises(InputError, match=fault):
        read(tmp_path, page)


def test_evidence_is_parted_into_definitions():
    evidence = (
        "Eligible free rate for K-12 = `Free Meals (K-12)` / `Enrollment (K-12)`; "
        "female refers to sex = 'F; f', "
        "oldest refers to MIN(born); status = 'A' means finished contract;"
    )
    assert [(one.term, one.text) for one in definitions_in(evidence)] == [
        ("Eligible free rate for K-12", "`Free Meals (K-12)` / `Enrollment (K-12)`"),
        ("female", "sex = 'F; f'"),
        ("oldest", "MIN(born)"),
        ("finished contract", "status = 'A'"),
    ]
    assert definitions_in(" ") == []
