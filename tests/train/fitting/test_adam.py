import copy
import subprocess
import sys

import torch

from hopstream.training.learners.adam import Adam


def test_it_takes_the_steps_of_torchs_class_and_goes_on_from_its_state():
    torch.manual_seed(0)
    theirs, inputs = torch.nn.Linear(4, 3), torch.randn(20, 4)
    reference = torch.optim.Adam(theirs.parameters(), 0.1, weight_decay=0.01, fused=True)

    def fit(model, optimiser):
        for _ in range(5):
            model.zero_grad()
            model(inputs).square().sum().backward()
            optimiser.step()

    fit(theirs, reference)
    own = Adam(ours := copy.deepcopy(theirs), 0.1, 0.01)
    own.load_state_dict(reference.state_dict())
    fit(theirs, reference)
    fit(ours, own)
    assert torch.equal(ours.weight, theirs.weight) and torch.equal(ours.bias, theirs.bias)


def test_a_step_does_not_load_torchs_compiler():
    program = (
        "import sys, torch; from hopstream.training.learners.adam import Adam; model = torch.nn.Linear(1, 1);"
        "own, scaler = Adam(model, 0.1, 0), torch.amp.GradScaler('cpu');"
        "scaler.scale(model(torch.ones(1))).backward(); scaler.step(own);"
        "sys.exit('torch._dynamo' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
