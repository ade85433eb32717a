"""What is predicted, and how it is scored."""

from hopstream.training.tasks.multiclass import Multiclass
from hopstream.training.tasks.multilabel import Multilabel
from hopstream.training.tasks.task import Task

TASKS: dict[str, Task] = {"multiclass": Multiclass(), "multilabel": Multilabel()}
