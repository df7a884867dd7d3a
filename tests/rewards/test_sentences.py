import pytest

from rewards.sentences import statements_of


@pytest.mark.parametrize(
    ("profile", "statements"),
    [
        ("You are Ann, a vet. Your dog is old.", ["Ann is a vet.", "Ann's dog is old."]),
        ("You're a vet. You have a dog.", ["Ann is a vet.", "Ann has a dog."]),
        (
            "Ann is your vet. You are her client.",
            ["Ann is the user's vet.", "Ann: the user is her client."],
        ),
        ('Ann often says "thank you" to the young.', ['Ann often says "thank you" to the young.']),
    ],
)
def test_you_is_the_character_in_a_system_prompt_and_the_user_on_a_card(profile, statements):
    assert statements_of("Ann", profile) == statements


def test_an_articles_titles_are_no_statements_but_a_line_of_facts_is():
    paragraph = "Ann worked " + "long and hard " * 15 + "for years."
    titles = ["Life\n\nChildhood", "Oslo, 1964", "Later years"]
    article = "".join(f"{title}\n{paragraph}\n" for title in titles)
    assert statements_of("Ann", f"Age: 34\n{article}") == ["Ann: Age: 34", paragraph]
    assert statements_of("Ann", f"Ann Lee, 34, vet\n{paragraph}")[0] == "Ann Lee, 34, vet"
    assert len(statements_of("Ann", f"Brave\nLoyal\nKind\nTall\n{paragraph}")) == 5
