"""What is predicted, and how it is scored."""

from hopstream.training.tasks.multiclass import Multiclass
from hopstream.training.tasks.multilabel import Multilabel
from hopstream.training.tasks.task import Task

# A `Regression` is made for each model, since it holds the scale of its amounts.
TASKS: dict[str, Task] = {"multiclass": Multiclass(), "multilabel": Multilabel()}
