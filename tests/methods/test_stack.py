from rolloutbench.methods import Method, SpecPatch
from tests.scripts import run


class Checks(Method):
    """Looks at one prompt after two tokens."""

    def __init__(self, prompt):
        self.prompt, self.asked = prompt, []

    def prepare(self, group, view):
        return SpecPatch(check_at=2 if group.prompt.id == self.prompt else None)

    def keep(self, group, view):
        if not group.scored:
            self.asked.append(group.prompt.id)
        return True


def test_a_groups_checkpoint_goes_to_the_method_that_asked_for_it():
    first, second = Checks(0), Checks(1)
    run({"first": first, "second": second}, [5, 5], batch=2)
    assert (first.asked, second.asked) == ([0], [1])
