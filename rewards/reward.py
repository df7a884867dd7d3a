"""The reward that ranks preference pairs and drives RAPO: four parts, and a user's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kskt import trace
from rewards import continuity, heads, reader, text
from rewards.apc import CASES_AT_ONCE, APCScorer, Case, Score, as_statements
from rewards.faithfulness import EMPTY_REPLY, Finding
from rewards.group import Group, Said

WEIGHTS = {"faithfulness": 1.0, "continuity": 1.0, "responsiveness": 1.0, "voice": 0.5}
WEIGHTS |= {"repetition": 1.0, "recitation": 1.0, "function": 1.0}
FLAT = -0.6  # The voice of a plain reply.
OWN_WORDS, A_FACT = 0.35, 0.55  # Cosines between a sentence and the nearest statement.


class Manner(NamedTuple):
    """Two parts, each in [-1, 1]. `fault` is what is likeliest to be wrong, if anything is."""

    responsiveness: float
    voice: float
    fault: str | None


# For each reply of each group. None is a reply that could not be judged.
Judge = Callable[[Sequence[Group]], Sequence[Sequence[Manner | None]]]


@dataclass(frozen=True)
class Rating:
    """`reward` is None if the judge or the user's function had no answer for this reply."""

    reward: float | None
    parts: dict[str, float]
    fines: dict[str, float]
    fault: str | None
    score: Score
    earlier: list[Finding]  # What was said before, as `score.account` has the profile.


class Reward:
    __name__ = "reward"  # TRL logs a reward function under its name.

    def __init__(
        self,
        scorer: APCScorer | None = None,
        responsiveness: str | Path | None = None,
        voice: str | Path | None = None,
        *,
        weights: Mapping[str, float] | None = None,
        function: Callable[..., Sequence[float | None]] | None = None,
        judge: Judge | None = None,
        delta_apc: bool = False,
    ) -> None:
        """A student is the folder of its asset, or by default the stock one.

        `function` is a reward function of TRL. A `judge` takes the place of both students.
        """
        if unknown := set(weights or ()) - WEIGHTS.keys():
            raise ValueError(f"No weight is called {sorted(unknown)}. There are {list(WEIGHTS)}.")
        self._scorer = scorer or APCScorer(max_statements=12)
        self._judge = judge or students(responsiveness, voice)
        self._weights = WEIGHTS | dict(weights or {})
        self._function, self._delta_apc = function, delta_apc

    def rate(
        self,
        name: str,
        profile: str | Sequence[str],
        query: str,
        replies: Sequence[str],
        history: Sequence[Mapping[str, str]] = (),
    ) -> list[Rating]:
        """One rating for each reply. A turn of `history` has a `speaker` and a `text`."""
        if isinstance(replies, str):
            raise TypeError("`replies` is a list of replies, not one.")
        turns = [Said(turn["speaker"], turn["text"]) for turn in history]
        return self.rate_all([Group(name, as_statements(name, profile), query, replies, turns)])[0]

    def __call__(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Any],
        name: Sequence[str],
        profile: Sequence[str | Sequence[str]],
        **_: Any,
    ) -> list[float | None]:
        """As a reward function of TRL, for a dataset with the columns `name` and `profile`."""
        groups: list[Group] = []
        for prompt, completion, who, about in zip(prompts, completions, name, profile, strict=True):
            chat = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            said = completion if isinstance(completion, str) else completion[-1]["content"]
            group = Group.after(chat, who, as_statements(who, about), [])
            if groups and groups[-1]._replace(replies=[]) == group:  # TRL repeats the prompt.
                group = groups.pop()
            groups.append(group._replace(replies=[*group.replies, trace.split(said).reply]))
        return [rating.reward for ratings in self.rate_all(groups) for rating in ratings]

    def rate_all(
        self, groups: Sequence[Group], advance: Callable[[int], None] = lambda _: None
    ) -> list[list[Rating]]:
        # A judge is asked about all at once, since an outside one answers many at a time.
        manners, ratings = iter(self._judge(groups)), list[list[Rating]]()
        for start in range(0, len(groups), CASES_AT_ONCE):
            some = groups[start : start + CASES_AT_ONCE]
            cases = [Case(*group[:4], [turn.text for turn in group.history]) for group in some]
            facts, earlier = self._scorer.score_all(cases), continuity.of(self._scorer, some)
            for group, scores, pasts in zip(some, facts, earlier, strict=True):
                judged, own = next(manners), self._own(group)
                rows = zip(group.replies, scores, pasts, judged, own, strict=True)
                ratings.append([self._rating(group, *row) for row in rows])
            advance(len(some))
        return ratings

    def _own(self, group: Group) -> Sequence[float | None]:
        count = len(group.replies)
        if not self._function:
            return [None] * count
        found = self._function(
            prompts=[group.chat] * count,
            completions=[[{"role": "assistant", "content": reply}] for reply in group.replies],
            name=[group.name] * count,
            profile=[" ".join(group.statements)] * count,
        )
        return [None if value is None else float(value) for value in found]

    def _rating(
        self,
        group: Group,
        reply: str,
        score: Score,
        earlier: continuity.Continuity,
        manner: Manner | None,
        own: float | None,
    ) -> Rating:
        if not text.words(reply):
            manner = Manner(EMPTY_REPLY, EMPTY_REPLY, "terse")
        facts = score.delta_apc if self._delta_apc and text.words(reply) else score.faithfulness
        parts = {"faithfulness": facts, "continuity": earlier.value}
        parts |= {"responsiveness": manner.responsiveness, "voice": manner.voice} if manner else {}
        parts |= {} if own is None else {"function": own}
        before = " ".join(turn.text for turn in group.history)
        fines = {
            "repetition": max(text.repetition(reply), text.recitation(reply, before)),
            "recitation": text.recitation(reply, " ".join(group.statements)),
        }
        total = sum(self._weights[name] * value for name, value in parts.items())
        total -= sum(self._weights[name] * value for name, value in fines.items())
        is_whole = manner is not None and (own is not None or not self._function)
        fault = manner.fault if manner else None
        return Rating(total if is_whole else None, parts, fines, fault, score, earlier.account)


def students(responsiveness: str | Path | None, voice: str | Path | None) -> Judge:
    answers, sounds = heads.load("responsiveness", responsiveness), heads.load("voice", voice)
    sense = heads.load("sense")

    def manners(group: Group) -> list[Manner]:
        read = answers.features(group)
        voices = sounds.value(read if sounds.reads_as(answers) else sounds.features(group))
        facts = reader.shared(sounds.reader, sounds.embedder).nearest_fact(group)
        voices = list(map(_less_facts, voices, facts))
        found = list(map(Manner, answers.value(read), voices, answers.fault(read)))
        if not sense.reads_as(answers):
            return found
        return list(map(_less_nonsense, found, sense.nonsense(read)))

    return lambda groups: [manners(group) if group.replies else [] for group in groups]


def _less_facts(voice: float, cosine: float) -> float:
    """A fact shows whose reply it is, but is no voice. Paid for, it is said whatever was asked."""
    share = min(max((cosine - OWN_WORDS) / (A_FACT - OWN_WORDS), 0.0), 1.0)
    return voice - share * max(voice - FLAT, 0.0)


def _less_nonsense(manner: Manner, chance: float) -> Manner:
    """Nonsense answers nothing. Its odd words pass for a voice, so likely nonsense gets none."""
    likely = max(2 * chance - 1, 0.0)
    return Manner(
        responsiveness=(1 - chance) * manner.responsiveness - chance,
        voice=(1 - likely) * manner.voice - likely,
        fault="nonsense" if likely else manner.fault,
    )
