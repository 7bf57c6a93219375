"""Four tables and forty words, of which the schema gives away 28."""

import itertools
import random

from rft.data.generated.house_rules.house import House, Rule, Table
from rft.data.generated.house_rules.shapes import SHAPES, Shape
from rft.data.generated.house_rules.small import CITIES

_SCHEMA = """
CREATE TABLE customers (id INT, name TEXT, city TEXT, type TEXT, tier TEXT, joined INT, credit INT, \
active INT, verified INT);
CREATE TABLE products (id INT, brand TEXT, category TEXT, price INT, stock INT, weight INT, organic INT, \
imported INT, discontinued INT);
CREATE TABLE orders (id INT, customer_id INT, product_id INT, carrier TEXT, year INT, quantity INT, \
days INT, status TEXT, urgent INT, gift INT, paid INT);
CREATE TABLE tickets (id INT, customer_id INT, agent TEXT, topic TEXT, status TEXT, level INT, hours INT, \
rating INT, cost INT, escalated INT);
"""
_COLOURS = "Amber Blue Copper Green Silver Ivory Jade Olive Coral Slate Ruby Hazel Indigo Maple".split()  # noqa: SIM905
_THINGS = "Kettle Lantern Basket Anchor Barrel Spoon Acorn Bridge Candle Ladle Mill Oven Table Well".split()  # noqa: SIM905
_BRANDS = "Alba Brava Corvo Duna Elmo Fiora Galo Helix Isola Juno Kora Lumo".split()  # noqa: SIM905
_CARRIERS = "Arrow Bolt Comet Dart Eagle Falcon Gale Heron Ibis Kite".split()  # noqa: SIM905
_AGENTS = "Ana Ben Cleo Dev Eva Finn Gus Hana Ivo Jo Kai Lena".split()  # noqa: SIM905
_TYPES = ("retail", "wholesale", "corporate")
_CATEGORIES = ("dairy", "frozen", "bakery")
_ORDER_STATES = ("cancelled", "pending", "shipped", "returned")
_TICKET_STATES = ("open", "closed", "resolved")
_TOPICS = ("billing", "delivery", "technical")


def _rows(rng: random.Random) -> dict[str, list[tuple]]:
    def table(count: int, *columns: list | tuple | range) -> list[tuple]:
        return [(number, *map(rng.choice, columns)) for number in range(1, count + 1)]

    names = [" ".join(parts) for parts in itertools.product(_COLOURS, _THINGS)]
    flag, rare, ids = (0, 1), (0, 0, 1), range(1, len(names) + 1)
    customers = table(
        len(ids), CITIES, _TYPES, ["A", "B", "C"], range(2010, 2019), range(100, 999), flag, flag
    )
    stocks = [0] * 100 + [*range(1, 400)]
    return {
        "customers": [(number, name, *rest) for name, (number, *rest) in zip(names, customers, strict=True)],
        "products": table(len(ids), _BRANDS, _CATEGORIES, range(5, 100), stocks, range(1, 30), *[rare] * 3),
        "orders": table(
            500,
            ids,
            ids,
            _CARRIERS,
            range(2019, 2025),
            range(1, 121),
            range(1, 9),
            _ORDER_STATES,
            rare,
            rare,
            flag,
        ),
        "tickets": table(
            300,
            ids,
            _AGENTS,
            _TOPICS,
            _TICKET_STATES,
            range(1, 5),
            range(1, 73),
            range(1, 6),
            range(5, 300),
            rare,
        ),
    }


def _values(table: str, column: str, words: tuple[str, ...]) -> list[Rule]:
    return [Rule(word, table, f"{column} = '{word}'", guessable=True) for word in words]


def _flags(table: str, *words: str) -> list[Rule]:
    return [Rule(word, table, f"{word} = 1", guessable=True) for word in words]


def _join(table: str, link: str, parent: str) -> Shape:
    return Shape(
        f"{table} of {parent}",
        f"SELECT COUNT(*) FROM {table} JOIN {parent} ON {table}.{parent[:-1]}_id = {parent}.id{{where}}",
        (f"How many {table} are there {link} {{rows}}?", f"Count the {table} {link} {{rows}}."),
        (f"How many {table} do we have {link} {{rows}}?", f"What is the number of {table} {link} {{rows}}?"),
        joined=parent,
    )


LARGE = House(
    source="builtin:house_rules_large",
    schema=_SCHEMA,
    rows=_rows,
    tables=(
        Table("customers", "name", ("credit",), ("city",), {"city": "in {}"}),
        Table("products", "id", ("price", "stock"), ("brand",), {"brand": "of the brand {}"}),
        Table(
            "orders",
            "id",
            ("quantity",),
            ("carrier", "year"),
            {"carrier": "with the carrier {}", "year": "placed in {}"},
        ),
        Table("tickets", "id", ("cost",), ("agent",), {"agent": "handled by {}"}),
    ),
    rules=(
        Rule("risky", "customers", "tier = 'C' AND credit > 400"),
        Rule("loyal", "customers", "joined < 2013"),
        *_flags("customers", "active", "verified"),
        Rule("inactive", "customers", "active = 0", guessable=True),
        Rule("unverified", "customers", "verified = 0", guessable=True),
        *_values("customers", "type", _TYPES),
        Rule("key accounts", "customers", "tier = 'A'", "instead"),
        Rule("premium", "products", "price >= 70"),
        Rule("heavy", "products", "weight > 20"),
        *_flags("products", "discontinued", "imported", "organic"),
        *_values("products", "category", _CATEGORIES),
        Rule("out of stock", "products", "stock = 0", "after", link="that are", guessable=True),
        Rule("clearance list", "products", "stock > 250", "after", link="on the"),
        Rule("late", "orders", "days > 5"),
        Rule("legacy", "orders", "year < 2021"),
        *_values("orders", "status", _ORDER_STATES),
        *_flags("orders", "paid", "urgent", "gift"),
        Rule("bulk", "orders", "quantity >= 80"),
        Rule("stale", "tickets", "hours > 48"),
        Rule("critical", "tickets", "level = 4"),
        *_values("tickets", "status", _TICKET_STATES),
        *_flags("tickets", "escalated"),
        *_values("tickets", "topic", _TOPICS),
        Rule("under review", "tickets", "rating <= 2", "after"),
    ),
    shapes=(
        *SHAPES,
        _join("orders", "from", "customers"),
        _join("orders", "for", "products"),
        _join("tickets", "from", "customers"),
    ),
    examples=80,
)
