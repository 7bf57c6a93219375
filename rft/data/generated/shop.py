"""The data of `experiment=sql`: questions about a generated wholesaler's database, with the expected rows.

The queries below only work those rows out; a run never sees them. The splits share the forms of question and
no question. As in real databases, a convention is not in the schema: all text is in lower case.
"""

import atexit
import functools
import itertools
import json
import random
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from string import Formatter

from rft.core.identity import problem_id, unit_hash
from rft.core.types import Example

_SCHEMA = """
CREATE TABLE shops (name TEXT, city TEXT, opened INTEGER);
CREATE TABLE products (name TEXT, category TEXT, price INTEGER, stock INTEGER);
CREATE TABLE orders (shop TEXT, product TEXT, quantity INTEGER, year INTEGER);
"""
_CITIES = "lisbon porto madrid lyon turin ghent oslo graz cork basel malmo krakow".split()  # noqa: SIM905
_PRODUCTS = {
    "fruit": "apples pears plums figs",
    "dairy": "butter yogurt cream cheese",
    "grain": "rice oats barley millet",
    "spice": "pepper cumin ginger saffron",
    "drink": "cider coffee cocoa lemonade",
    "nut": "almonds walnuts pecans cashews",
    "herb": "basil thyme mint parsley",
    "fish": "salmon trout tuna herring",
}
_SHOPS = [
    f"{colour} {thing}"
    for colour in ("amber", "blue", "copper", "green", "silver", "red")
    for thing in ("kettle", "lantern", "basket", "anchor", "barrel", "spoon")
]
_VALUES: dict[str, list[str]] = {
    "city": _CITIES,
    "category": list(_PRODUCTS),
    "product": " ".join(_PRODUCTS.values()).split(),
    "shop": _SHOPS,
    "year": [str(year) for year in range(2019, 2025)],
}

# Each query, with ways to ask for it.
_FORMS = {
    "SELECT city FROM shops WHERE name = '{shop}'": ("Which city is {shop} in?", "Where is the shop {shop}?"),
    "SELECT opened FROM shops WHERE name = '{shop}'": ("When did {shop} open?", "What year did {shop} open?"),
    "SELECT name FROM shops WHERE city = '{city}'": (
        "Which shops are in {city}?",
        "Name the shops in {city}.",
        "What are the shops in {city} called?",
    ),
    "SELECT name FROM shops WHERE city = '{city}' ORDER BY opened LIMIT 1": (
        "Which is the oldest shop in {city}?",
        "Which shop in {city} opened first?",
        "Name the oldest shop in {city}.",
    ),
    "SELECT price FROM products WHERE name = '{product}'": (
        "What is the price of {product}?",
        "How much do we charge for {product}?",
    ),
    "SELECT stock FROM products WHERE name = '{product}'": (
        "What is the stock of {product}?",
        "How many units of {product} are left?",
    ),
    "SELECT name FROM products WHERE category = '{category}' ORDER BY price LIMIT 1": (
        "Which is the cheapest {category} product?",
        "Which product in the category {category} costs least?",
        "Name the cheapest product in the category {category}.",
    ),
    "SELECT SUM(quantity) FROM orders WHERE product = '{product}'": (
        "What total quantity of {product} was ordered?",
        "How many units of {product} were ordered in total?",
    ),
    "SELECT COUNT(*) FROM orders WHERE shop = '{shop}'": (
        "How many orders did {shop} place?",
        "Count the orders of the shop {shop}.",
    ),
    "SELECT DISTINCT product FROM orders WHERE shop = '{shop}' AND year = {year}": (
        "Which products did {shop} order in {year}?",
        "What did the shop {shop} order in {year}?",
    ),
    "SELECT DISTINCT shop FROM orders WHERE product = '{product}' AND year = {year}": (
        "Which shops ordered {product} in {year}?",
        "Who ordered {product} in {year}?",
    ),
    "SELECT MAX(quantity) FROM orders WHERE product = '{product}'": (
        "What is the largest quantity of {product} in one order?",
        "How big was the biggest order of {product}?",
    ),
}
_PER_FORM = 60
_LOWER_CASE_SHARE = 0.3
_SIDES = {"eval": (0.0, 0.3), "validation": (0.3, 0.42), "train": (0.42, 1.0)}


@functools.cache
def database() -> Path:
    """The same in every run. The file lasts as long as this process."""
    folder = tempfile.mkdtemp(prefix="rft-shop-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path, rng = Path(folder, "shop.sqlite"), random.Random(0)
    years, prices = rng.sample(range(1970, 2019), len(_SHOPS)), iter(rng.sample(range(11, 99), 32))
    rows: dict[str, list[tuple]] = {
        "shops": list(zip(_SHOPS, itertools.cycle(_CITIES), years)),
        "products": [
            (name, category, next(prices), rng.randrange(100, 999))
            for category, names in _PRODUCTS.items()
            for name in names.split()
        ],
        "orders": [
            (
                rng.choice(_SHOPS),
                rng.choice(_VALUES["product"]),
                rng.randrange(5, 400),
                rng.randrange(2019, 2025),
            )
            for _ in range(700)
        ],
    }
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(_SCHEMA)
        for table, own in rows.items():
            connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(own[0]))})", own)
    return path


def generate(split: str, count: int, seed: int) -> list[Example]:
    """Up to `count` problems. A larger count starts with a smaller one's."""
    low, high = _SIDES[split]
    # By the query, so that no held-out question is a training question in other words.
    own = [row for row in _questions(seed) if low <= unit_hash("shop", seed, row[1]) < high]
    own.sort(key=lambda row: unit_hash("order", seed, row[0]))
    examples: list[Example] = []
    with closing(sqlite3.connect(database())) as connection:
        for question, query in own:
            if len(examples) < count and (rows := connection.execute(query).fetchall()):
                origin = f"builtin:shop/{split}:{len(examples) + 1}"
                examples.append(
                    Example(
                        id=problem_id(question), question=question, answer=json.dumps(rows), origin=origin
                    )
                )
    return examples


def _questions(seed: int) -> Iterator[tuple[str, str]]:
    rng = random.Random(seed)
    for query, wordings in _FORMS.items():
        slots = [name for _, name, _, _ in Formatter().parse(query) if name]
        choices = list(itertools.product(wordings, *(_VALUES[slot] for slot in slots)))
        for wording, *picked in rng.sample(choices, min(_PER_FORM, len(choices))):
            values = dict(zip(slots, picked, strict=True))
            typed = {
                slot: value.title() if slot in ("city", "shop") else value for slot, value in values.items()
            }
            question = wording.format(**typed)
            yield question.lower() if rng.random() < _LOWER_CASE_SHARE else question, query.format(**values)
