from dataclasses import dataclass

from rolloutbench.methods.base import PlanPatch, Swap, View
from rolloutbench.methods.overlap import Overlap


@dataclass
class OneStepOff(Overlap):
    """Generate the next batch while the learner trains on this one. Weights wait for the batch.

    The lag is 1, and 0 for the first batch; a method that resumes responses, such as `april`, adds
    its own. Departure from LlamaRL: the token weight is capped by `train.correction_cap` inside the
    one clipped loss, and not in a loss of its own.
    """

    source = "verl's one-step-off recipe; LlamaRL, arXiv 2505.24034"

    def plan(self, view: View) -> PlanPatch:
        return PlanPatch(lookahead=1, swap=Swap.WAIT, learners=self.split(view))
