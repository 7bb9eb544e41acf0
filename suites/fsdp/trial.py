"""The rank programs that the FSDP checks launch."""

from ascend_hil.checks import RankModule
from ascend_hil.training.trial import Trial as Trial

# verl imports Megatron wherever it finds it, which takes as long as all the rest.
programs = RankModule("suites.fsdp.programs", without=("megatron", "mindspeed"))
