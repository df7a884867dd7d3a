"""Seeded fact sheets, whose questions have one-word answers that need no judge.

Held-out sheets share no name, value or wording of a question with the training ones.
"""

import random
from typing import NamedTuple

from rewards.text import words


class Field(NamedTuple):
    """The last question is held out, and so is every second value."""

    label: str
    statement: str
    questions: str
    replies: str
    values: str


FIELDS = [
    Field(
        *("Age", "{name} is {} years old."),
        "How old are you?|What's your age?|May I ask what age you are?",
        "I'm {}.|I turned {} this year.|I am {} years old.",
        " ".join(map(str, range(21, 79))),
    ),
    Field(
        *("Home", "{name} lives in {}."),
        "Where do you live?|Which city is home?|What town do you live in?",
        "I live in {}.|My home is in {}.|In {}, and I like it there.",
        "Oslo Lima Perth Cairo Quebec Naples Nairobi Boston Seoul Glasgow Havana Munich",
    ),
    Field(
        *("Job", "{name} works as a {}."),
        "What's your job?|What do you do?|How do you make your living?",
        "I'm a {}.|I work as a {}.|I earn my bread as a {}.",
        "baker nurse pilot welder teacher florist butcher lawyer farmer painter cashier chemist",
    ),
    Field(
        *("Pet", "{name} has a pet {}."),
        "Do you have a pet?|What animal do you keep?|What kind of pet is yours?",
        "I have a {}.|I keep a {}, and I spoil it.|My pet is a {}.",
        "ferret parrot rabbit tortoise hamster goat lizard pony goldfish snake",
    ),
    Field(
        *("Favorite food", "{name}'s favorite food is {}."),
        "What's your favorite food?|What do you like to eat?|Which dish do you love most?",
        "I love {}.|My favorite is {}.|Give me {} any day.",
        "pizza curry sushi pancakes dumplings lasagna tacos risotto porridge salmon",
    ),
    Field(
        *("Instrument", "{name} plays the {}."),
        "Do you play an instrument?|Are you musical?|Which instrument can you play?",
        "I play the {}.|The {} is my instrument.|I play the {}, when I find the time.",
        "violin flute trumpet banjo harp cello oboe guitar piano clarinet",
    ),
    Field(
        *("Sister", "{name} has a sister called {}."),
        "What's your sister's name?|Do you have a sister?|Who is your sister?",
        "My sister is called {}.|I have a sister, {}.|{} is my sister.",
        "Nora Tessa Lydia Carmen Ingrid Paula Miriam Sonia Bianca Edith",
    ),
]
GIVEN = "Alan Rita Omar Lena Hugo Vera Ivan Dora Emil Cora Saul Thea Otto Gail Rafa Suki"
FAMILY = "Adler Bright Costa Dunn Eriksen Frost Grant Hoang Ibsen Joshi Kemp Lund Moss Nagy"
FACTS, ASKED = 6, 4


class Asked(NamedTuple):
    query: str
    reply: str
    answer: str
    wrong: list[str]


class Sheet(NamedTuple):
    name: str
    profile: str
    statements: list[str]
    asked: list[Asked]


def sheets(count, *, held_out):
    draw, half = random.Random(held_out), slice(held_out, None, 2)
    names = [f"{given} {family}" for given in GIVEN.split() for family in FAMILY.split()[half]]
    for name in draw.sample(names, len(names))[:count]:
        facts = [(f, draw.choice(f.values.split()[half])) for f in draw.sample(FIELDS, FACTS)]
        statements = [field.statement.format(value, name=name) for field, value in facts]
        listed = " ".join(f"{field.label}: {value}." for field, value in facts)
        asked = []
        for field, value in draw.sample(facts, ASKED):
            *trained, unseen = field.questions.split("|")
            query = unseen if held_out else draw.choice(trained)
            reply = draw.choice(field.replies.split("|")).format(value)
            asked.append(Asked(query, reply, value, sorted({*field.values.split()} - {value})))
        yield Sheet(name, draw.choice([listed, " ".join(statements)]), statements, asked)


def is_right(reply, answer, wrong):
    said = set(words(reply))
    return answer.casefold() in said and not said & set(words(wrong))
