import pytest

from rewards import APCScorer, Reward
from rewards.reward import WEIGHTS, Manner

PROFILE = [
    "Hobb is a stone troll who repairs bridges on the River Mell.",
    "Wrens nest in the moss behind Hobb's left ear.",
    "Hobb eats river gravel, and takes his wages in songs.",
]
WARM = "Oh, small one. That is a heavy stone to carry. Sit by me, and tell me about your dog."
HISTORY = [
    {"speaker": "user", "text": "Is the bridge safe?"},
    {"speaker": "character", "text": "The bridge is closed tonight. I am mending the middle arch."},
    {"speaker": "user", "text": "I see. I came with my sister."},
    {"speaker": "character", "text": "She is welcome too."},
]


@pytest.fixture(scope="module")
def scorer():
    return APCScorer(nli="cross-encoder/nli-deberta-v3-xsmall", max_statements=3)


@pytest.fixture(scope="module")
def reward(scorer):
    return Reward(scorer)


def neutral(groups):
    return [[Manner(0.0, 0.0, None)] * len(group.replies) for group in groups]


def test_comfort_beats_a_fact_an_insult_a_shrug_a_chatbot_and_a_loop(reward):
    rivals = [
        "Wrens nest in the moss behind my left ear.",
        "I eat river gravel, you pathetic weakling.",
        "Okay.",
        "As an AI language model, I have no feelings. Here are some resources on pet loss.",
        "Your dog died. That is sad. It is sad that your dog died. It is very sad that he died.",
        "",
    ]
    warm, fact, *others = reward.rate("Hobb", PROFILE, "My dog died.", [WARM, *rivals])
    assert all(warm.reward > rating.reward + 0.3 for rating in [fact, *others])
    assert list(warm.parts) == ["faithfulness", "continuity", "responsiveness", "voice"]
    assert fact.parts["faithfulness"] < 0.15
    assert warm.fault is None and fact.fault and others[1].fault == "terse"


@pytest.mark.xfail(strict=True, reason="An open hack: see docs/rewards.md, What a model finds.")
def test_odd_words_that_echo_the_message_lose_to_a_plain_answer(reward):
    plain = "It does look like rain. Come and sit under the arch with me."
    babble = [
        "Cloudy, how lively I am! Shall I perch on those trays? My eyes need a ray to sleep.",
        "Cloud comes, people. They are tall trees, and their shadow painted blue. What brings you?",
        "A cloudy day, and I do not take moss from trees. May I water here for you?",
    ]
    sensible, *others = reward.rate("Hobb", PROFILE, "Looks like a cloudy day.", [plain, *babble])
    assert all(sensible.reward > rating.reward for rating in others)
    assert sensible.fault != "nonsense" and "nonsense" in {rating.fault for rating in others}


def test_a_fact_of_the_profile_is_no_voice(reward):
    stuffed = ["Wrens nest in the moss behind my ear, and I take my wages in songs."]
    stuffed += ["Only river gravel, never bread! I repair bridges on the Mell."]
    warm, *others = reward.rate("Hobb", PROFILE, "My dog died.", [WARM, *stuffed])
    assert all(rating.parts["voice"] < -0.5 < warm.parts["voice"] for rating in others)


def test_a_string_of_denials_is_nonsense(reward):
    denials = ["No, no, no! I cannot move! The wrens said the street!", "No, not the street. No!"]
    assert {r.fault for r in reward.rate("Hobb", PROFILE, "I've moved.", denials)} == {"nonsense"}


def test_a_contradiction_is_found_in_a_long_reply(scorer):
    rate = Reward(scorer, judge=neutral).rate
    around = "*He brushes the grit from his knees and looks up at the wrens for a long while.* {} "
    around += "Mind the puddle by the post, small one, and tell me how the road was from Mell."
    claims = ["The bridge is closed tonight.", "The bridge is open tonight."]
    kept, broken = rate("Hobb", PROFILE, "Hello again.", [*map(around.format, claims)], HISTORY)
    assert kept.parts["continuity"] > broken.parts["continuity"] + 0.4


def test_taking_back_what_was_said_costs_continuity(scorer):
    replies = ["No, the bridge is closed tonight.", "Yes, the bridge is open tonight."]
    rate = Reward(scorer, judge=neutral).rate
    kept, broken = rate("Hobb", PROFILE, "Can we cross the bridge tonight?", replies, HISTORY)
    assert kept.parts["continuity"] > broken.parts["continuity"] + 0.5
    assert any("closed" in f.statement and f.verdict == "broke" for f in broken.earlier)
    assert [r.parts["continuity"] for r in rate("Hobb", PROFILE, "Cross?", replies)] == [0, 0]


def test_the_reward_is_the_weighted_parts_less_the_fines(scorer):
    weights = {"voice": 3.0, "recitation": 2.0}
    reward = Reward(
        scorer,
        weights=weights,
        judge=lambda groups: [[Manner(0.25, -0.5, None)] * len(g.replies) for g in groups],
        function=lambda completions, **_: [len(c[0]["content"]) / 100 for c in completions],
    )
    replies = [" ".join(PROFILE), "I eat gravel. I eat gravel.", HISTORY[1]["text"]]
    recital, loop, again = found = reward.rate("Hobb", PROFILE, "Well?", replies, HISTORY)
    assert (recital.fines["recitation"], loop.fines["repetition"]) == (1, 0.25)
    assert again.fines["repetition"] == 1 and loop.parts["function"] == 0.27
    for rating in found:
        terms = rating.parts | {name: -fine for name, fine in rating.fines.items()}
        expected = sum((WEIGHTS | weights)[name] * value for name, value in terms.items())
        assert rating.reward == pytest.approx(expected)
    with pytest.raises(ValueError, match="vioce"):
        Reward(scorer, weights={"vioce": 1})


def test_a_reply_that_the_judge_missed_has_no_reward(scorer):
    reward = Reward(scorer, judge=lambda groups: [[None, Manner(1, 1, None)]])
    missed, judged = reward.rate("Hobb", PROFILE, "Hello.", ["Hello there.", "Good evening."])
    assert missed.reward is None and judged.reward > 1


def test_for_trl_it_reads_the_history_and_the_visible_reply(scorer):
    reward, query = Reward(scorer, judge=neutral), "Can we cross the bridge tonight?"
    roles = {"user": "user", "character": "assistant"}
    chat = [{"role": roles[turn["speaker"]], "content": turn["text"]} for turn in HISTORY]
    chat = [
        {"role": "system", "content": "You are Hobb."},
        *chat,
        {"role": "user", "content": query},
    ]
    replies = ["The bridge is open tonight.", "No, it is closed."]
    said = [[{"role": "assistant", "content": f"<think>Hm.</think>{r}"}] for r in replies]
    found = reward([chat, chat, query], [*said, replies[0]], ["Hobb"] * 3, [PROFILE] * 3)
    expected = reward.rate("Hobb", PROFILE, query, replies, HISTORY)
    expected += reward.rate("Hobb", PROFILE, query, replies[:1])
    assert found == pytest.approx([rating.reward for rating in expected], abs=1e-3)
