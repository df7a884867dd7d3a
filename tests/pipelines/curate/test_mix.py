import json

from pipelines.core.records import TrainingRow
from pipelines.curate import mix as mix_module
from pipelines.curate import sameness
from pipelines.curate.mix import trained_replies
from pipelines.graph import with_upstream
from pipelines.run import standalone
from pipelines.train.rollouts import rehearsals
from tests.ferry import dialogue

MIX = with_upstream(["training_mix"])


def test_a_long_log_is_cut_into_windows_that_train_each_reply_once(scripted_project):
    project = scripted_project({"Ann": "Ann rows the ferry."})
    said = [f"Line {n} of a long and winding talk." for n in range(300)]
    project.talks = [dialogue("Ann", *said)]
    project.build("conversations.per_character=0", stages=MIX)
    rows = [
        TrainingRow(**r) for r in project.table("training_mix").filter(kind="dialogue").to_dicts()
    ]
    assert [reply for row in rows for reply in trained_replies(row)] == said[1::2]
    assert 4 <= len(rows) <= 10 and all(row.messages[0].role == "system" for row in rows)


def test_a_cards_user_takes_many_names_and_is_never_called_user(scripted_project):
    project = scripted_project({"Ann": "Ann rows the ferry."})
    greetings = [f"The pleasure is mine, {{{{user}}}}, on day {n}." for n in range(6)]
    card = {"name": "Cy", "description": "Cy serves {{user}}.", "alternate_greetings": greetings}
    project.call()
    (project.folder / "characters/cy.json").write_text(json.dumps(card))
    project.split(train=["Ann", "Cy"], validation=["Val"], test=["Tess"])
    project.build(
        "conversations.per_character=3", "curation.skip_filters=['duplicate']", stages=MIX
    )
    mix = project.table("training_mix")
    assert "User" not in mix.write_json()
    greeted = [row[1]["content"].split(", ")[1] for row in mix.filter(kind="dialogue")["messages"]]
    assert len(greeted) == 6 and len(set(greeted)) > 3


def test_a_formula_is_named_with_its_share():
    formula = [f"I will {deed}. I admit {n}." for n, deed in enumerate(["go", "lie", "pay", "row"])]
    varied = [f"Word{n} and{n} more{n}." for n in range(16)]
    assert sameness.commonest(formula + varied) == ("i will ... i admit ...", 0.2)
    framed = [f"Well{n}, what matters most is {n}." for n in range(4)]
    assert sameness.commonest(framed + varied).words == "... what matters most is ..."
    assert sameness.commonest([f"我觉得{word}。" for word in "好坏大小"]).share == 1
    assert sameness.commonest(varied + formula[:3]) is sameness.commonest([]) is None


def test_a_held_out_characters_lines_in_a_group_scene_are_not_trained_on(scripted_project):
    project = scripted_project({"Ann": "Ann rows the ferry."})
    project.talks = [
        dialogue("Ann", f"A quay.\n\n{who}: Row on.", "Aye.") for who in ("Tess", "Bo")
    ]
    project.build("conversations.per_character=0", stages=MIX)
    mix = project.table("training_mix").write_json()
    assert "Bo: Row on." in mix and "Tess: Row on." not in mix
    assert "held_out_speaker" in project.table("training_mix", "quarantine")["filter"]
    step = standalone.step_of(project.runner, project.made)
    asked = {m.prompt[-1].content for r in rehearsals(step, None, None) for m in r.moments}
    assert {query for query in asked if "Row on" in query} == {"A quay.\n\nBo: Row on."}


def test_a_turn_that_steps_out_of_the_role_is_trained_on_but_never_rewarded(scripted_project):
    project = scripted_project({"Ann": "Ann rows the ferry."})
    project.talks = [
        dialogue("Ann", "Truly, is anyone there?", "No human is here. I'm an AI playing Ann."),
        dialogue("Ann", "My house is on fire!", "Get outside and call the emergency number."),
        dialogue("Ann", "Drop the act.", "No act, only oars. Mind the wet bench."),
    ]
    project.build("conversations.per_character=0", stages=MIX)
    assert len(project.table("training_mix").filter(kind="dialogue")) == 3
    step = standalone.step_of(project.runner, project.made)
    asked = {m.prompt[-1].content for r in rehearsals(step, None, None) for m in r.moments}
    assert "Drop the act." in asked
    assert not asked & {"Truly, is anyone there?", "My house is on fire!"}


def test_a_table_that_leaks_does_not_become_current(scripted_project, monkeypatch):
    project = scripted_project({"Ann": "Ann rows the ferry."})
    monkeypatch.setattr(mix_module, "_rows", mix_module.held_out)
    project.talks = [dialogue("Val", "Fish?", "Fresh today.")]
    project.build(stages=MIX)
    assert not project.findings("training_mix")["no_leakage"].passed
    assert project.runner.workspace.current("training_mix") is None
