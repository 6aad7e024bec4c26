"""The rungs, one a file. The first four edit parts in place; the fifth drops turns."""

from fairlead.budget.rungs.clear_attachments import CLEAR_ATTACHMENTS
from fairlead.budget.rungs.clear_outputs import CLEAR_OUTPUTS
from fairlead.budget.rungs.drop_turns import DROP_TURNS
from fairlead.budget.rungs.strip_compaction import STRIP_COMPACTION
from fairlead.budget.rungs.trim_inputs import TRIM_INPUTS
from fairlead.budget.rungs.trim_outputs import TRIM_OUTPUTS
from fairlead.budget.rungs.trim_transcript import TRIM_TRANSCRIPT
from fairlead.budget.rungs.void_reasoning import VOID_REASONING

# Cheapest loss first.
RUNGS = (STRIP_COMPACTION, CLEAR_OUTPUTS, CLEAR_ATTACHMENTS, TRIM_INPUTS)
# When tokens are not the trouble, bytes or a count are, and those are the attachments'.
RUNGS_FOR_BULK = (CLEAR_ATTACHMENTS, STRIP_COMPACTION, CLEAR_OUTPUTS, TRIM_INPUTS)
# The newest outputs are trimmed, never cleared.
RUNGS_BESIDE_OUTPUTS = (STRIP_COMPACTION, CLEAR_ATTACHMENTS, TRIM_INPUTS)
REPORTED = (*(rung.name for rung in RUNGS), DROP_TURNS, TRIM_OUTPUTS, TRIM_TRANSCRIPT, VOID_REASONING)
