import re

from rft.data.generated.requests import generate


def test_the_data_is_seeded():
    assert generate("train", 50, 0) == generate("train", 80, 0)[:50] != generate("train", 50, 1)


def test_held_out_verbs_do_not_occur_in_training_or_validation():
    def verbs(split):
        return {
            verb.lower()
            for one in generate(split, 500, 0)
            for verb in re.findall(r"(\w+) object", one.question)
        }

    assert len(verbs("eval")) == 10
    assert verbs("eval").isdisjoint(verbs("train") | verbs("validation"))


def test_each_call_is_what_its_phrase_asks_for():
    for example in generate("eval", 300, 0):
        asked = re.findall(r"object (\d) (?:\w+ )*?(\w+)(?= and |\.)", example.question)
        assert asked == re.findall(r"\(obj(\d), (\w+)\)", example.answer) != []
