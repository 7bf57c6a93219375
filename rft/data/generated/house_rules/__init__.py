"""The data of `experiment=house_rules`: questions in a firm's own words, which only its examples explain."""

from rft.data.generated.house_rules.large import LARGE
from rft.data.generated.house_rules.small import SMALL

HOUSES = {house.source: house for house in (SMALL, LARGE)}
"""By their name in `data.train`. Their `rules` are for audits: a run must learn them from the examples."""
