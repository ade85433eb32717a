import pytest

from hopstream.storage.errors import BudgetError, DivergedError, Faults, InputError


def refuse(*errors):
    with Faults() as faults:
        for error in errors:
            with faults.noting():
                raise error


def test_one_fault_is_raised_as_it_is():
    error = DivergedError("The values grow. Lower the rate.")
    with pytest.raises(DivergedError) as raised:
        refuse(error, InputError(str(error)))
    assert raised.value is error


def test_nested_faults_make_one_list_without_repeats():
    with pytest.raises(InputError) as raised, Faults() as faults:
        with faults.noting():
            refuse(InputError("A."), InputError("B."))
        refuse(InputError("B."), InputError("C."))
    assert str(raised.value) == "3 things are wrong with the inputs:\n- A.\n- B.\n- C."


def test_a_small_budget_ends_the_checks():
    with pytest.raises(BudgetError):
        refuse(BudgetError("Too small."), InputError("Not reached."))
