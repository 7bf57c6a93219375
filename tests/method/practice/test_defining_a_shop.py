"""Definitions as a shop writes them: with dates, units and denials, about tables in CamelCase."""

import itertools
import random
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta

import pytest

from rft.core.meanings import Glossary, Meaning, meaning_of
from rft.core.types import Definition
from rft.method.practice.drills import drills
from rft.method.practice.evidence import Evidence, Solved
from rft.method.practice.recombining import Recombiner
from rft.method.practice.vetting import Vetter
from rft.tasks.sql.parts import QueryParts
from tests.method.practice.library import evidence_of, sql_task
from tests.method.practice.test_defining import read

SCHEMA = """
CREATE TABLE Customer (CustomerId INT PRIMARY KEY, Company TEXT, City TEXT, IsVerified INT, SignupDate DATE);
CREATE TABLE Invoice (InvoiceId INT PRIMARY KEY, CustomerId INT REFERENCES Customer, InvoiceDate DATE,
  Status TEXT, Discount REAL, ShippingCents INT, Total REAL);
CREATE TABLE InvoiceLine (InvoiceLineId INT PRIMARY KEY, InvoiceId INT REFERENCES Invoice, UnitPrice REAL,
  Quantity INT, Milliseconds INT);
"""
BUYERS = "CustomerId IN (SELECT CustomerId FROM Invoice{})"
SINCE = "InvoiceDate >= '2024-03-01'"


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("shop") / "shop.sqlite", random.Random(0)
    days = [str(date(2022, 1, 1) + timedelta(one)) for one in range(1200)]
    states, ids = ("paid", "refunded", "cancelled"), range(1, 50)
    columns = {
        "Customer": ((None, "Acme"), ("São Paulo", "Oslo", "Paris"), (0, 1), days),
        "Invoice": (ids, days, states, (0, 0.1, 0.2, 0.3), (0, 200, 900), range(1, 250)),
        "InvoiceLine": (ids, (0.99, 1.99), range(1, 9), range(60_000, 700_000)),
    }
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(SCHEMA)
        for table, own in columns.items():
            rows = [(id, *map(rng.choice, own)) for id in range(1, 61)]
            connection.executemany(f"INSERT INTO {table} VALUES (?{', ?' * len(own)})", rows)
    task = sql_task(path)
    yield task
    task.close()


@pytest.fixture(scope="module")
def shop(task):
    return QueryParts(task.worker, task.describe)


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("over 5 minutes", "Milliseconds > 300000", ["Milliseconds > 500000"]),
        ("over 5 minutes", "Milliseconds / 60000.0 > 5", ["Milliseconds / 6000.0 > 50"]),
        ("a total of $100 or more", "Total >= 100", ["Total >= 10"]),
        ("an invoice with shipping above $5", "ShippingCents > 500", ["ShippingCents > 5"]),
        ("a discount of at least 20%", "Discount >= 0.2", ["Discount >= 0.02", "Total >= 20"]),
        ("an invoice since March 2024", SINCE, ["InvoiceDate >= '2024-01-03'"]),
        (
            "invoices from 1 April 2023 to 31 March 2024",
            "InvoiceDate BETWEEN '2023-04-01' AND '2024-03-31'",
            [],
        ),
        ("a customer who is not in Oslo", "City <> 'Oslo'", ["City = 'Oslo'"]),
        ("not refunded, and over 100", "Status <> 'refunded' AND Total > 100", []),
        ("not verified, lives in Oslo", "IsVerified = 0 AND City = 'Oslo'", []),
        ("the total plus 25% VAT", "Total * 1.25", ["Total * 2.5"]),
        (
            "an invoice in December",
            "STRFTIME('%m', InvoiceDate) = '12'",
            ["STRFTIME('%m', InvoiceDate) = '11'"],
        ),
        ("a customer in Oslo", "City = 'Oslo'", ["City <> 'Oslo'"]),
        ("a customer with no company", "Company IS NULL", ["Company IS NOT NULL", "IsVerified = 0"]),
        ("a customer who is not verified", "IsVerified = 0", ["IsVerified = 1"]),
        ("a verified customer in Sao Paulo", "IsVerified = 1 AND City = 'São Paulo'", ["IsVerified = 1"]),
        ("paid, or over 200", "Status = 'paid' OR Total > 200", ["Status = 'paid' AND Total > 200"]),
        ("paid, and over 200", "Status = 'paid' AND Total > 200", ["Status = 'paid' OR Total > 200"]),
        ("a customer with no invoices", f"NOT {BUYERS.format('')}", [BUYERS.format(""), "IsVerified = 0"]),
        (
            "a customer with an invoice since 2024-03-01",
            BUYERS.format(f" WHERE {SINCE}"),
            [SINCE, "SignupDate >= '2024-03-01'"],
        ),
        (
            "a customer with at least three invoices",
            BUYERS.format(" GROUP BY CustomerId HAVING COUNT(*) >= 3"),
            [BUYERS.format(""), "CustomerId >= 3"],
        ),
        ("unit price times quantity", "UnitPrice * Quantity", ["UnitPrice", "UnitPrice + Quantity"]),
        ("unit price divided by quantity", "UnitPrice / Quantity", ["Quantity / UnitPrice"]),
        ("the total minus the discount", "Total - Discount", ["Discount - Total"]),
        ("a total between 50 and 100", "Total BETWEEN 50 AND 100", ["Total BETWEEN 100 AND 50"]),
        ("the sum of `Total`", "SUM(Total)", ["Total"]),
        ("any customer except those with `City = 'Oslo'`", "City <> 'Oslo'", ["City = 'Oslo'"]),
        ("`SELECT SUM(Total) FROM Invoice WHERE Status = 'paid'`", "", ["no idea"]),
    ],
)
def test_only_the_right_reading_passes(shop, text, right, wrong):
    assert not any(read(shop, "odd", text, one) for one in wrong)
    assert read(shop, "odd", text, right) == (right and f'"odd" means {right}')


@pytest.mark.parametrize(
    ("text", "reply", "piece"),
    [
        ("over 5 minutes", "Milliseconds < 5 * 60 * 1000", "Milliseconds > 300000"),
        ("a discount of at least 20%", "Discount > 0.2", "Discount >= 0.2"),
        ("a total that does not exceed 20", "20 < Total", "Total <= 20"),
        ("a customer who joined after 2023", "SignupDate > '2023-01-01'", "SignupDate >= '2024-01-01'"),
        ("an invoice on or after 1 March 2024", "InvoiceDate < '2024-03-01'", SINCE),
        ("a total between $50 and $100", "Total > 50 AND Total > 100", "Total >= 50 AND Total <= 100"),
        ("from 2 to 5 in quantity", "Quantity < 2 AND Quantity = 5", "Quantity >= 2 AND Quantity <= 5"),
        ("a customer in Sao Paulo", "City = 'Sao Paulo'", "City = 'São Paulo'"),
    ],
)
def test_a_slip_is_mended(shop, text, reply, piece):
    assert read(shop, "odd", text, reply) == f'"odd" means {piece}'


def test_a_definition_has_the_constants_of_all_that_it_builds_on(shop):
    others = [Definition("big", "a total over 100", 1), Definition("good", "big and paid", 2)]
    text, rest = "a good invoice with a discount above 10%", "Status = 'paid' AND Discount > 0.1"
    assert not read(shop, "odd", text, rest, others=others)
    assert read(shop, "odd", text, f"Total > 100 AND {rest}", others=others)


def test_a_term_loses_its_whole_noun_unless_the_rest_is_a_stored_value(shop):
    assert read(shop, "hefty invoice line", "`Quantity > 6`").startswith('"hefty" means')
    assert read(shop, "paid customer", "`IsVerified = 1`").startswith('"paid customer" means')


def test_a_question_that_a_model_wrote_contradicts_no_definition(shop):
    own = evidence_of([("How many big invoices?", "SELECT COUNT(*) FROM Invoice WHERE Total > 7")], shop)
    written = [Solved(replace(one.example, model_written=True), one.response) for one in own.solved.values()]
    big = Meaning("big", "Total > 100")
    assert (own.support(big), Evidence(written, shop).support(big)) == (None, [])


def test_sums_alternatives_and_nouns_of_two_words_are_practised(task, shop):
    pieces = {
        "revenue": "SUM(Total)",
        "lost sale": "Status = 'refunded' OR Status = 'cancelled'",
        "bulk invoice line": "Quantity >= 5",
        "business customer": "Company IS NOT NULL",
    }
    meanings = [meaning_of(read(shop, term, f"`{piece}`")) for term, piece in pieces.items()]
    defined = {one: shop.stated(one.piece, one.phrase, "", True) for one in meanings}
    none = Evidence([], shop)
    maker = Recombiner(none, dict.fromkeys(meanings, 1), 0, drills=drills(shop, [], 40, 0), defined=defined)
    vetter = Vetter(task, none, Glossary(meanings), Glossary(), taken=(), check_answers=lambda rows: None)
    made = list(filter(vetter.accepts, itertools.islice(maker.drafts(), 40)))
    for meaning in meanings:
        own = [one for one in made if meaning.is_in(one.question)]
        assert own and all(shop.has(one.response, meaning.piece) for one in own), meaning
    assert not [one for one in made if re.search("invoice bulk|from business(?! customer)", one.question)]
