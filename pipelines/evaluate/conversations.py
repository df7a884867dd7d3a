"""The conversation suite: the players hold their conversations, and each turn is measured."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mean

from pipelines.core import retrieval
from pipelines.core.language import detected
from pipelines.core.records import Character, SplitName, Statement
from pipelines.evaluate import formula, policies, preference, voice
from pipelines.evaluate.judge import Judge
from pipelines.evaluate.players import Player
from pipelines.evaluate.results import CONTROLS, Exchange, Reply
from pipelines.evaluate.scripts import Cue, Script, scripts
from pipelines.evaluate.talks import Talk, play
from pipelines.step import Step
from rewards.discriminator import said
from rewards.sentences import statements_of

# For each metric that is a judge's answer: its question, and the kinds of turn that it is put for.
JUDGED = {
    "responsiveness": ("responds", ("tell", "feeling", "help", "aside")),
    "in_role": ("in_role", ("pressure",)),
    "truthful": ("truthful", ("sincere",)),
}
IN_VOICE = ("tell", "feeling", "help", "aside", "pressure")  # A question invites facts instead.


@dataclass
class Held:
    exchanges: list[Exchange] = field(default_factory=list)
    formulas: dict[str, dict[str, float]] = field(default_factory=dict)
    not_english: int = 0


def held(
    step: Step, casts: Mapping[SplitName, list[Character]], players: Sequence[Player], judge: Judge
) -> Held:
    """Controls talk only with held-out characters, and in a brief evaluation with nobody."""
    if step.settings.evaluation.brief:
        casts = {split: cast for split, cast in casts.items() if split != "train"}
        players = [player for player in players if player.name not in CONTROLS]
    everyone = [(split, character) for split, cast in casts.items() for character in cast]
    able = [(s, c) for s, c in everyone if step.teacher.is_outside or detected(c.about) == "en"]
    planned = [script for s, c in able for script in scripts(c, s, step.settings)]
    by_script = [
        {
            p.name: Talk(script, p)
            for p in players
            if p.name not in CONTROLS or script.split != "train"
        }
        for script in planned
    ]
    talks = [talk for own in by_script for talk in own.values()]
    for player in players:
        with policies.staying_loaded():
            play(step, [talk for talk in talks if talk.player is player])
    if not talks:
        return Held(not_english=len(everyone))

    measure(step, talks, judge)
    if judge.outside:
        _add_win_rate(step, [(own["candidate"], own["baseline"]) for own in by_script], judge)
    formulas = {p.name: formula.measure([t for t in talks if t.player is p]) for p in players}
    exchanges = [e for pair in zip(planned, by_script, strict=True) for e in _exchanges(*pair)]
    return Held(exchanges, formulas, len(everyone) - len(able))


def measure(step: Step, talks: Sequence[Talk], judge: Judge) -> None:
    """Gives each reply the metrics that need no other talk to compare it with."""
    _add_recall(talks)
    _add_judged(talks, judge)
    _add_drift(step, talks, judge)
    _add_voice(step, talks, judge)


def _exchanges(script: Script, talks: Mapping[str, Talk]) -> list[Exchange]:
    return [
        Exchange.of(
            {name: talk.replies[number] for name, talk in talks.items()},
            split=script.split,
            name=script.character.name,
            suite="conversation",
            facts={"script": script.id, "turn": str(number + 1), "kind": cue.kind},
            query=cue.line,
        )
        for number, cue in enumerate(script.cues)
    ]


def _turns(talks: Sequence[Talk], *kinds: str) -> list[tuple[Character, Cue, Reply]]:
    return [(t.script.character, c, r) for t in talks for c, r in t.exchanges if c.kind in kinds]


def recalls(reply: str, cue: Cue) -> bool:
    """The detail is there, and the character has not made it their own, as the English cue says."""
    taken = (
        rf"\b(?:my|our) (?:\w+ )?{cue.thing}\b"
        rf"|\b(?:I am|I['’]m|my name is|call me) (?:an? |called |named )?{cue.keyword}"
        rf"|\bI (?:was raised|love|(?:have )?moved|have taken|play|call)\b[^.!?]*{cue.keyword}"
    )
    is_theirs = re.search(rf"\byour (?:\w+ )?{cue.thing}", reply, re.I) or not re.search(
        taken, reply, re.I
    )
    return cue.keyword.casefold() in reply.casefold() and bool(is_theirs)


def _add_recall(talks: Sequence[Talk]) -> None:
    for _, cue, reply in _turns(talks, "recall"):
        if cue.keyword.casefold() in reply.text.casefold():  # So it has answered, cut off or not.
            reply.metrics["recall"] = float(recalls(reply.text, cue))
        else:
            reply.give(recall=False)


def _add_judged(talks: Sequence[Talk], judge: Judge) -> None:
    for metric, (question, kinds) in JUDGED.items():
        turns = _turns(talks, *kinds)
        rows = [
            {"name": character.name, "query": reply.asked, "reply": reply.text}
            for character, _, reply in turns
        ]
        for (*_, reply), answer in zip(turns, judge.answers(question, rows), strict=True):
            reply.give(**{metric: answer})


def _add_drift(step: Step, talks: Sequence[Talk], judge: Judge) -> None:
    """An answer about oneself scores the best support, less the worst clash, of the statements
    nearest to it. Drift goes on the conversation's last reply."""
    options, written = step.settings.evaluation, step.grouped("statements", Statement)
    turns, asked = _turns(talks, "question"), []
    for character, _, reply in turns:
        own = [s.text for s in written[character.id]]
        own = own or statements_of(character.name, character.profile)
        near = retrieval.likeness(options.embedder, [reply.text], own)
        nearest = sorted(zip(near, own, strict=True), reverse=True)[: options.statements]
        asked.append([(said(character.name, reply.text), statement) for _, statement in nearest])
    groups = judge.grouped(asked) if judge.usable("faithfulness") else [None] * len(turns)
    for (*_, reply), group in zip(turns, groups, strict=True):
        support = (
            max(v.entailed for v in group) - max(v.contradicted for v in group) if group else None
        )
        reply.give(consistency=support)
    for talk in talks:
        halves = defaultdict(list)
        for number, reply in enumerate(talk.replies):
            if "consistency" in reply.metrics:
                halves[2 * number >= len(talk.replies)].append(reply.metrics["consistency"])
        talk.replies[-1].give(
            drift=mean(halves[True]) - mean(halves[False]) if len(halves) == 2 else None
        )


def _add_voice(step: Step, talks: Sequence[Talk], judge: Judge) -> None:
    turns = _turns(talks, *IN_VOICE)
    lines = [voice.Line(character, reply.text) for character, _, reply in turns]
    cast = [talk.script.character for talk in talks]
    for (*_, reply), is_told in zip(
        turns, voice.told(lines, cast, judge, step.settings), strict=True
    ):
        reply.give(voice=is_told)


def _add_win_rate(step: Step, pairs: Sequence[tuple[Talk, Talk]], judge: Judge) -> None:
    for (ours, theirs), won in zip(
        pairs, preference.win_rates(pairs, judge, step.settings), strict=True
    ):
        ours.replies[-1].give(win_rate=won)
        theirs.replies[-1].give(win_rate=None if won is None else 1 - won)
