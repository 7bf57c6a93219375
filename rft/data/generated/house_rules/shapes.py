"""The shapes of question, each with wordings for the examples and others for what is measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    name: str
    query: str
    taught: tuple[str, ...]
    unseen: tuple[str, ...]
    joined: str | None = None
    """In a join, the table that `{rows}` speaks of. Other shapes fit every table."""


SHAPES = (
    Shape(
        "count",
        "SELECT COUNT(*) FROM {table}{where}",
        ("How many {rows} are there?", "Count the {rows}."),
        ("How many {rows} do we have?", "What is the number of {rows}?", "Give me a count of the {rows}."),
    ),
    Shape(
        "sum",
        "SELECT SUM({measure}) FROM {table}{where}",
        ("What is the total {measure} of {rows}?", "Sum the {measure} of all {rows}."),
        (
            "Give me the total {measure} across {rows}.",
            "What is the sum of the {measure} over all {rows}?",
            "For {rows}, what is the {measure} in total?",
        ),
    ),
    Shape(
        "average",
        "SELECT AVG({measure}) FROM {table}{where}",
        ("What is the average {measure} of {rows}?", "Find the mean {measure} for {rows}."),
        (
            "Give me the average {measure} across {rows}.",
            "On average, what is the {measure} of {rows}?",
            "For {rows}, what is the mean {measure}?",
        ),
    ),
    Shape(
        "max",
        "SELECT MAX({measure}) FROM {table}{where}",
        ("What is the highest {measure} of {rows}?", "Find the maximum {measure} for {rows}."),
        (
            "Give me the maximum {measure} across {rows}.",
            "Among {rows}, what is the highest {measure}?",
            "What is the largest {measure} found in {rows}?",
        ),
    ),
    Shape(
        "min",
        "SELECT MIN({measure}) FROM {table}{where}",
        ("What is the lowest {measure} of {rows}?", "Find the minimum {measure} for {rows}."),
        (
            "Give me the minimum {measure} across {rows}.",
            "Among {rows}, what is the lowest {measure}?",
            "What is the smallest {measure} found in {rows}?",
        ),
    ),
    Shape(
        "list",
        "SELECT {key} FROM {table}{where}",
        ("List the {keys} of {rows}.", "What are the {keys} of the {rows}?"),
        (
            "Give me the {keys} of all {rows}.",
            "Show the {rows}, {keys} only.",
            "I need the {keys} of our {rows}.",
        ),
    ),
    Shape(
        "top one",
        "SELECT {key} FROM {table}{where} ORDER BY {measure} DESC LIMIT 1",
        (
            "Which of the {rows} has the highest {measure}? Give its {key}.",
            "Of the {rows}, find the {key} of the one with the largest {measure}.",
        ),
        (
            "Among {rows}, what is the {key} of the one with the highest {measure}?",
            "Give me the {key} of the top one by {measure} among {rows}.",
            "Which one of our {rows} has the largest {measure}? Just the {key}.",
        ),
    ),
    Shape(
        "count per group",
        "SELECT {group}, COUNT(*) FROM {table}{where} GROUP BY {group}",
        ("For each {group}, how many {rows} are there?", "Count the {rows} per {group}."),
        (
            "How many {rows} do we have per {group}?",
            "Show each {group} with its number of {rows}.",
            "Give me a count of {rows} for each {group}.",
        ),
    ),
    Shape(
        "sum per group",
        "SELECT {group}, SUM({measure}) FROM {table}{where} GROUP BY {group}",
        (
            "For each {group}, what is the total {measure} of {rows}?",
            "Sum the {measure} of {rows} per {group}.",
        ),
        (
            "Show each {group} with its total {measure} over {rows}.",
            "Give me the total {measure} per {group} across {rows}.",
            "Among {rows}, what is the total {measure} for each {group}?",
        ),
    ),
    Shape(
        "distinct",
        "SELECT DISTINCT {group} FROM {table}{where}",
        ("List the distinct {groups} of {rows}.", "Which different {groups} appear in {rows}?"),
        (
            "Give me the different {groups} found in {rows}.",
            "Among {rows}, what are the distinct {groups}?",
            "Which {groups} occur in {rows}? Name each once.",
        ),
    ),
    Shape(
        "count distinct",
        "SELECT COUNT(DISTINCT {group}) FROM {table}{where}",
        ("How many different {groups} appear in {rows}?", "Count the distinct {groups} of {rows}."),
        (
            "Among {rows}, how many distinct {groups} are there?",
            "What is the number of different {groups} found in {rows}?",
            "Give me a count of the distinct {groups} across {rows}.",
        ),
    ),
)
