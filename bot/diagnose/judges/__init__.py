"""The ways of judging results. To add one, subclass `Evidence` in a file here, and list it."""

from bot.diagnose.evidence import Evidence
from bot.diagnose.judges import (
    agreement,
    base_values,
    derived_sizes,
    differences,
    failures,
    host_copies,
    losses,
    printed,
    resuming,
    written_files,
)
from bot.diagnose.judges.training import (
    epochs,
    exact_resume,
    one_device,
    one_host,
    replicas,
    resume,
    same_data,
    samples,
    schedule,
    set_order,
    unreduced,
)
from bot.diagnose.judges.training.evidence import TrainingEvidence

OF_TRAINING: tuple[type[TrainingEvidence], ...] = (
    replicas.DriftingReplicas,
    one_device.UnlikeOneDevice,
    one_host.UnlikeOneHost,
    same_data.SameData,
    samples.LostSamples,
    epochs.SameOrder,
    schedule.OtherSchedule,
    resume.OtherResumption,
    exact_resume.InexactResumption,
    set_order.OwnSetOrder,
)
JUDGES: tuple[type[Evidence], ...] = (
    failures.FailingTest,
    failures.BrokenOnSeveral,
    failures.BrokenAtAnotherCount,
    differences.ChangedValue,
    derived_sizes.ChangedWithSizes,
    derived_sizes.ChangedWithLayout,
    losses.LostData,
    losses.LostInTraining,
    resuming.ResumesElsewhere,
    *OF_TRAINING,
    unreduced.UnreducedGradient,
    base_values.UnlikeTheBase,
    agreement.UnsharedResult,
    host_copies.UnequalCopies,
    written_files.WrapperInKeys,
    written_files.SharedFile,
    printed.PrintedOtherwise,
)
