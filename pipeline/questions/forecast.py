"""What will a node's label be, as of a date? The store has a row for each node and date."""

from pathlib import Path
from typing import Any

from hopstream.config.reuse import without_features
from hopstream.config.settings import Settings
from hopstream.questions.question import Question
from hopstream.steps import forecast, publish, source
from hopstream.training.fitting.periods import forecast_lines


class Forecast(Question):
    steps = [source.SourceStep, forecast.PastStep, publish.PublishStep, forecast.ForecastTrainStep]
    predictor = "hopstream.scoring.forecasts:predict_forecast"
    tracer = "hopstream.explaining.forecasts:PastTracer"
    comparer = "hopstream.scoring.previous:ForecastComparison"

    def is_asked(self, settings: Settings) -> bool:
        return settings.source.has_dated_labels

    def adapted(self, settings: Settings) -> Settings:
        """Rates drift, so every model is calibrated on the validation period, the latest that it may see."""
        calibrate = {} if "calibrate" in settings.train.model_fields_set else {"calibrate": True}
        train = settings.train.model_copy(update=calibrate)
        return settings.model_copy(update={"source": without_features(settings.source), "train": train})

    def summary_lines(self, result: dict[str, Any], workdir: Path) -> list[str]:
        return forecast_lines(result, workdir)
