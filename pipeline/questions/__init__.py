"""The questions. `run`, `plan`, `status`, `tune` and `predict` all go through the steps of one."""

from pathlib import Path
from typing import Any

from hopstream.config.settings import Settings
from hopstream.jobs.job import Goal
from hopstream.jobs.recipes import Recipes
from hopstream.questions import forecast, links, nodes
from hopstream.questions.question import Question
from hopstream.steps.step import Step

# A run answers the first that its settings ask.
QUESTIONS: dict[str, Question] = {
    "forecast": forecast.Forecast(),
    "links": links.Links(),
    "nodes": nodes.Nodes(),
}


def question_of(settings: Settings) -> Question:
    return next(question for question in QUESTIONS.values() if question.is_asked(settings))


def recorded_question(record: dict[str, Any]) -> Question:
    """That of metrics.json, or of a saved model's record of its store."""
    return QUESTIONS[record.get("question", "nodes")]


def steps_for(settings: Settings, goal: Goal) -> list[Step]:
    return [step(settings, goal) for step in question_of(settings).steps if goal.reaches(step.phase)]


def is_published(recipes: Recipes, goal: Goal) -> bool:
    """Whether the workdir's store holds what the settings ask for."""
    settings = recipes.settings
    return all(step(settings, goal).is_published(recipes) for step in question_of(settings).steps)


def summary_lines(result: dict[str, Any], workdir: Path) -> list[str]:
    return recorded_question(result).summary_lines(result, workdir)
