"""One table of orders, and eight words that its schema does not explain."""

import random

from rft.data.generated.house_rules.house import House, Rule, Table
from rft.data.generated.house_rules.shapes import SHAPES

CITIES = "Lisbon Porto Madrid Lyon Turin Ghent Oslo Graz Cork Basel".split()  # noqa: SIM905
_PRODUCTS = "apples figs butter rice oats pepper ginger coffee cocoa almonds basil thyme".split()  # noqa: SIM905
_CUSTOMERS = (  # noqa: SIM905
    "Abbot Baxter Carver Dalton Ellis Foster Garner Hardy Irwin Jarvis Keller Lambert "
    "Mercer Norris Osborne Porter Quinn Ramsey Sawyer Turner Upton Vance Walker Young"
).split()


def _rows(rng: random.Random) -> dict[str, list[tuple]]:
    tiers = {customer: "ABC"[place % 3] for place, customer in enumerate(_CUSTOMERS)}
    orders = [
        (
            number,
            customer := rng.choice(_CUSTOMERS),
            rng.choice(_PRODUCTS),
            rng.choice(CITIES),
            rng.randint(2019, 2024),
            rng.randint(1, 120),
            rng.randint(5, 99),
            rng.randint(1, 8),
            tiers[customer],
            rng.randint(1, 3),
            rng.randint(1, 4),
        )
        for number in range(1, 401)
    ]
    return {"orders": orders}


SMALL = House(
    source="builtin:house_rules",
    schema="CREATE TABLE orders (id INT, customer TEXT, product TEXT, city TEXT, year INT, quantity INT, "
    "price INT, days_to_ship INT, tier TEXT, channel INT, status INT);",
    rows=_rows,
    tables=(
        Table(
            "orders",
            key="id",
            measures=("quantity", "price"),
            groups=("customer", "product", "city"),
            filters={
                "city": "in {}",
                "product": "for {}",
                "year": "placed in {}",
                "customer": "placed by {}",
            },
        ),
    ),
    rules=(
        Rule("late", "orders", "days_to_ship > 5"),
        Rule("risky", "orders", "tier = 'C' AND price > 40"),
        Rule("legacy", "orders", "year < 2021"),
        Rule("premium", "orders", "price >= 70"),
        Rule("direct", "orders", "channel = 2"),
        Rule("bulk", "orders", "quantity >= 80"),
        Rule("on hold", "orders", "status = 3", "after"),
        Rule("key accounts", "orders", "tier = 'A'", "after", link="from"),
    ),
    shapes=SHAPES,
    examples=34,
)
